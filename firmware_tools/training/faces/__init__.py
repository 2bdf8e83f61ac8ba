"""Train the face classifier and the head pose regressor of the moments head tracker."""
