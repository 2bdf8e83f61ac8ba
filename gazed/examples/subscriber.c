/* Print the gaze direction of the latest sample.
 *
 *   apt install gcc libzmq3-dev libcjson-dev
 *   cc subscriber.c -o subscriber -lzmq -lcjson
 *   ./subscriber [ENDPOINT]
 */
#include <cjson/cJSON.h>
#include <stdio.h>
#include <string.h>
#include <zmq.h>

static const char TOPIC[] = "gaze "; /* includes the separator */

static void print_sample(const cJSON *sample) {
    const cJSON *direction = cJSON_GetObjectItem(sample, "direction"), *component;
    printf("%.3f %s", cJSON_GetNumberValue(cJSON_GetObjectItem(sample, "time_s")),
           cJSON_GetStringValue(cJSON_GetObjectItem(sample, "source")));
    cJSON_ArrayForEach(component, direction) /* null if the sample has no gaze */
        printf(" %.4f", cJSON_GetNumberValue(component));
    printf("\n");
    fflush(stdout);
}

int main(int argc, char **argv) {
    const char *endpoint = argc > 1 ? argv[1] : "ipc:///run/gazed/gaze";
    const int conflate = 1; /* queue only the latest message */
    const int timeout_ms = 3000;
    const size_t topic_length = strlen(TOPIC);

    void *socket = zmq_socket(zmq_ctx_new(), ZMQ_SUB);
    zmq_setsockopt(socket, ZMQ_CONFLATE, &conflate, sizeof conflate);
    zmq_setsockopt(socket, ZMQ_RCVTIMEO, &timeout_ms, sizeof timeout_ms);
    zmq_setsockopt(socket, ZMQ_SUBSCRIBE, TOPIC, topic_length);
    if (zmq_connect(socket, endpoint) != 0) {
        fprintf(stderr, "%s: %s\n", endpoint, zmq_strerror(zmq_errno()));
        return 1;
    }

    zmq_msg_t message;
    zmq_msg_init(&message);
    while (zmq_msg_recv(&message, socket, 0) >= 0) {
        const char *json = (char *)zmq_msg_data(&message) + topic_length;
        cJSON *sample = cJSON_ParseWithLength(json, zmq_msg_size(&message) - topic_length);
        if (cJSON_GetNumberValue(cJSON_GetObjectItem(sample, "schema")) != 1) {
            fprintf(stderr, "%s: expected a sample with schema 1\n", endpoint);
            return 1;
        }
        print_sample(sample);
        cJSON_Delete(sample);
    }
    fprintf(stderr, "%s: no sample received within %d ms\n", endpoint, timeout_ms);
    return 1;
}
