/* An MPI program that checks every word: all-to-all at sizes on both sides of the eager limit, a reduction,
 * and one-sided puts and accumulates. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) ((condition) ? 0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), MPI_Abort(MPI_COMM_WORLD, 1)))

static int word(int from, int to, int nth) { return nth * 31 + from * 7 + to; }

int main(int argc, char **argv) {
    int rank, ranks, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (int count = 1; count <= 1 << 18; count *= 8) {
        int *out = malloc(sizeof *out * count * ranks), *in = calloc(count * ranks, sizeof *in);
        for (int nth = 0; nth < count * ranks; nth++)
            out[nth] = word(rank, nth / count, nth % count);
        MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, MPI_COMM_WORLD);
        for (int nth = 0; nth < count * ranks; nth++)
            CHECK(in[nth] == word(nth / count, rank, nth % count));
        free(out), free(in);
    }
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK(sum == ranks * (ranks - 1) / 2);

    static int exposed[2];
    MPI_Win window;
    MPI_Win_create(exposed, sizeof exposed, sizeof *exposed, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(&rank, 1, MPI_INT, (rank + 1) % ranks, 0, 1, MPI_INT, window);
    MPI_Accumulate(&rank, 1, MPI_INT, 0, 1, 1, MPI_INT, MPI_SUM, window);
    MPI_Win_fence(0, window);
    CHECK(exposed[0] == (rank + ranks - 1) % ranks && exposed[1] == (rank ? 0 : sum));
    MPI_Win_free(&window);
    printf("rank %d of %d is right\n", rank, ranks);
    return MPI_Finalize();
}
