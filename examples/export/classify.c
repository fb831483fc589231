/* Classifies one image with a network from `ulna export`. See docs/export.md.
 *
 * It reads the input's raw bytes from stdin, and prints the best class. With a file name as its
 * argument, it also saves all the scores there.
 */
#include <stdio.h>

#include "net.h"

static _Alignas(64) unsigned char arena[NET_ARENA_BYTES];
static NET_INPUT0_TYPE image[NET_INPUT0_COUNT];
static NET_OUTPUT0_TYPE scores[NET_OUTPUT0_COUNT];

int main(int count, char **arguments) {
    if (fread(image, sizeof image, 1, stdin) != 1) {
        fprintf(stderr, "expected %zu bytes on stdin\n", sizeof image);
        return 1;
    }
    net_init(arena);
    net_run(arena, image, scores);

    int best = 0;
    for (int place = 1; place < NET_OUTPUT0_COUNT; place++)
        if (scores[place] > scores[best]) best = place;
    printf("class %d\n", best);

    if (count > 1) {
        FILE *file = fopen(arguments[1], "wb");
        if (!file || fwrite(scores, sizeof scores, 1, file) != 1 || fclose(file)) {
            perror(arguments[1]);
            return 1;
        }
    }
    return 0;
}
