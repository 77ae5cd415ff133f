/* Learns to spell "hello" by gradient descent on the CTC loss, and aligns the word with the frames.
 * Start kilnd first; both programs read KILN_SOCKET. */
#include <kiln/kiln.h>
#include <stdio.h>

enum { FRAMES = 10, SYMBOLS = 5, LABELS = 5, STEPS = 100, STEPS_PER_LINE = 25 };

static const char alphabet[] = "-ehlo"; /* the first is the blank */
static const int32_t hello[LABELS] = {2, 1, 3, 3, 4};

/* This struct lies in a region, so the daemon reads and writes it in place. */
typedef struct model {
    float logits[FRAMES * SYMBOLS];
    float grad[FRAMES * SYMBOLS];
} model;

static kiln_status learn_and_align(kiln_client *client, model *shared) {
    float cost = 0;
    int32_t symbols[FRAMES] = {0};
    const int64_t shape[] = {1, FRAMES, SYMBOLS};
    kiln_tensor logits = kiln_tensor_of(shared->logits, KILN_F32, 3, shape);
    kiln_tensor grad = kiln_tensor_of(shared->grad, KILN_F32, 3, shape);
    kiln_tensor labels = kiln_tensor_of(hello, KILN_I32, 2, (int64_t[]){1, LABELS});
    kiln_tensor loss = kiln_tensor_of(&cost, KILN_F32, 1, shape);
    kiln_tensor path = kiln_tensor_of(symbols, KILN_I32, 2, shape);
    kiln_loss_options options = KILN_LOSS_OPTIONS_INIT;
    options.blank = 0;

    for (int step = 0; step <= STEPS; step++) {
        kiln_status status = kiln_ctc_loss(client, &logits, &labels, &options, &loss, &grad);
        if (status != KILN_OK)
            return status;
        if (step % STEPS_PER_LINE == 0)
            printf("step %d: loss %.2f\n", step, cost);
        for (int i = 0; i < FRAMES * SYMBOLS; i++)
            shared->logits[i] -= shared->grad[i];
    }

    kiln_status status = kiln_ctc_align(client, &logits, &labels, &options, &path, NULL, NULL);
    if (status != KILN_OK)
        return status;
    printf("alignment: ");
    for (int frame = 0; frame < FRAMES; frame++)
        putchar(alphabet[symbols[frame]]);
    putchar('\n');
    return KILN_OK;
}

int main(void) {
    kiln_client *client;
    kiln_region *region = NULL;
    bool done = kiln_connect(NULL, &client) == KILN_OK &&
                kiln_region_create(client, sizeof(model), &region) == KILN_OK &&
                learn_and_align(client, kiln_region_data(region)) == KILN_OK;
    if (!done)
        fprintf(stderr, "%s\n", kiln_last_error());
    kiln_region_free(region);
    kiln_close(client);
    return done ? 0 : 1;
}
