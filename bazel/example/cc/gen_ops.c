/* A code generator that a build runs, linked against CUDA. */
int printf(const char *format, ...);
int cudaRuntimeGetVersion(int *version);
int cudaGetDeviceCount(int *count);

int main(void) {
    int version, count;
    cudaRuntimeGetVersion(&version);
    cudaGetDeviceCount(&count);
    printf("// generated for CUDA %d, %d devices\n", version, count);
    return 0;
}
