// allreduce sums 8 MiB over all ranks, and has each check the result.
#include <mpi.h>

#include "check.h"

int main(int argc, char **argv)
{
	enum { COUNT = 1 << 20 };
	static long terms[COUNT], sums[COUNT];
	int rank, ranks;

	CHECK(!MPI_Init(&argc, &argv) && !MPI_Comm_rank(MPI_COMM_WORLD, &rank) && !MPI_Comm_size(MPI_COMM_WORLD, &ranks));
	for (long i = 0; i < COUNT; i++)
		terms[i] = i * (rank + 1);
	CHECK(!MPI_Allreduce(terms, sums, COUNT, MPI_LONG, MPI_SUM, MPI_COMM_WORLD));
	for (long i = 0; i < COUNT; i++)
		CHECK(sums[i] == i * ranks * (ranks + 1) / 2);
	printf("rank %d of %d has the right results\n", rank, ranks);
	return MPI_Finalize();
}
