#include "vendor/include/map.h"

int shapes(void) { return map(); }
