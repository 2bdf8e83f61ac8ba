"""Fine-tune the eye networks for one camera. The steps are collect, propose, review, train, compare and export."""
