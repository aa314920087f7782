#include "third_party/tiles/tiles.h"

int printf(const char *format, ...);

int main(void) {
    printf("%d tiles\n", tile_count());
    return 0;
}
