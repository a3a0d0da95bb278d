// Registration: its arguments, the pages that it faults in, and the memlock limit.
#include <sys/resource.h>

#include "verbs.h"

enum { WRITABLE = IBV_ACCESS_LOCAL_WRITE };

static void try(const char *question, void *start, size_t length, unsigned access)
{
	struct ibv_mr *mr = answer_made(question, ibv_reg_mr(pd, start, length, access));
	MUST(!mr || !ibv_dereg_mr(mr));
}

static void ask_about_ranges(void)
{
	char *p = new_pages(4 * PAGE, MAP_PRIVATE), *read_only = p + PAGE, *closed = p + 2 * PAGE, *unmapped = p + 3 * PAGE;
	MUST(!mprotect(read_only, PAGE, PROT_READ) && !mprotect(closed, PAGE, PROT_NONE) && !munmap(unmapped, PAGE));
	try("no bytes inside a page", p + 16, 0, RIGHTS);
	try("no bytes at the start of a page", p, 0, RIGHTS);
	try("no bytes inside an unmapped page", unmapped + 16, 0, 0);
	try("no bytes at NULL", NULL, 0, 0);
	try("a page at NULL", NULL, PAGE, 0);
	try("unmapped memory", unmapped, 1, 0);
	try("memory without rights", closed, 1, 0);
	try("read-only memory, to read", read_only, PAGE, IBV_ACCESS_REMOTE_READ);
	try("read-only memory, to write", read_only, PAGE, WRITABLE);
	try("read-only memory, for windows", read_only, PAGE, IBV_ACCESS_MW_BIND);
	try("one byte of read-only memory at the end", p, PAGE + 1, WRITABLE);
	try("a range that wraps round", p, SIZE_MAX, 0);
	try("a range of 2^60 bytes", p, 1ull << 60, 0);
	try("the kernel's memory", (void *)-(1ull << 40), PAGE, 0);
	answer_made("an IOVA at another offset", ibv_reg_mr_iova(pd, p, 8, 1, 0));
	answer_made("an IOVA of 0", ibv_reg_mr_iova(pd, p, 8, 0, 0));

	int fd = memfd_create("one page", 0);
	MUST(!ftruncate(fd, PAGE));
	char *file = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	try("a file", file, PAGE, WRITABLE);
	try("a page beyond its end, to write", file, 2 * PAGE, WRITABLE);
	try("a page beyond its end, to read", file, 2 * PAGE, 0);
}

static void ask_about_flags(void)
{
	enum { FLUSH_GLOBAL = 1 << 8, FLUSH_PERSISTENT = 1 << 9 };
	char *p = new_pages(PAGE, MAP_PRIVATE);
	try("remote writes without local ones", p, PAGE, IBV_ACCESS_REMOTE_WRITE);
	try("atomics without local writes", p, PAGE, IBV_ACCESS_REMOTE_ATOMIC);
	try("an unknown flag", p, PAGE, 1 << 15);
	try("an unknown flag and unmapped memory", NULL, PAGE, 1 << 15);
	try("relaxed ordering", p, PAGE, IBV_ACCESS_RELAXED_ORDERING);
	try("zero-based", p, PAGE, IBV_ACCESS_ZERO_BASED);
	try("on demand", p, PAGE, IBV_ACCESS_ON_DEMAND);
	try("FLUSH to visibility", p, PAGE, FLUSH_GLOBAL);
	try("FLUSH to persistence", p, PAGE, FLUSH_PERSISTENT);
	answer_made("a window of type 3", ibv_alloc_mw(pd, 3));
}

static int count_resident(char *p, int pages)
{
	unsigned char resident[pages];
	int n = 0;
	MUST(!mincore(p, pages * PAGE, resident));
	for (int i = 0; i < pages; i++)
		n += resident[i] & 1;
	return n;
}

// A page that has only been read is the system's page of zeros, and its first write faults.
static long faults_to_write(volatile char *p, int pages)
{
	struct rusage before, after;
	getrusage(RUSAGE_SELF, &before);
	for (int i = 0; i < pages; i++)
		p[i * PAGE + 1] = 1;
	getrusage(RUSAGE_SELF, &after);
	return after.ru_minflt - before.ru_minflt;
}

static void ask_about_faults(void)
{
	enum { PAGES = 2500 };
	char *to_read = new_pages(PAGES * PAGE, MAP_SHARED), *to_write = new_pages(PAGES * PAGE, MAP_PRIVATE);
	MUST(!madvise(to_write, PAGES * PAGE, MADV_NOHUGEPAGE));
	to_write[100] = 'x';
	struct ibv_mr *reading = ibv_reg_mr(pd, to_read + PAGE + 100, (PAGES - 3) * PAGE, 0);
	struct ibv_mr *writing = ibv_reg_mr(pd, to_write + 100, (PAGES - 1) * PAGE, WRITABLE);
	MUST(reading && writing);
	printf("resident pages of a region to read: %d\n", count_resident(to_read, PAGES));
	printf("resident pages of a region to write: %d\n", count_resident(to_write, PAGES));
	answer_whether("they are its own", faults_to_write(to_write, PAGES) < 10);
	answer_whether("they keep their bytes", to_write[100] == 'x' && !to_write[1024 * PAGE]);
	MUST(!ibv_dereg_mr(reading) && !ibv_dereg_mr(writing));
}

static void set_memlock(rlim_t pages)
{
	MUST(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){pages * PAGE, pages * PAGE}));
}

// This runs in a child, which starts with nothing pinned.
static void ask_about_memlock(void)
{
	char *p = new_pages(16 * PAGE, MAP_PRIVATE);
	open_device();
	struct ibv_mr *first = ibv_reg_mr(pd, p, 5 * PAGE, 0);
	MUST(first);
	set_memlock(8);
	try("up to the memlock limit", p, 3 * PAGE, 0);
	try("as many bytes, over one more page", p + 1, 3 * PAGE, 0);
	try("unmapped memory within the limit", NULL, 3 * PAGE, 0);
	try("up to the limit after failures", p, 3 * PAGE, 0);
	open_device();
	try("beyond the limit, on another context", p + 8 * PAGE, 4 * PAGE, 0);
	answer_whether("that has faulted pages in", count_resident(p + 8 * PAGE, 4));
	MUST(!ibv_dereg_mr(first));
	try("the whole limit after a deregistration", p, 8 * PAGE, 0);
	set_memlock(0);
	try("with a limit of 0", p, 1, 0);
}

int main(void)
{
	int status;
	open_device();
	ask_about_ranges();
	ask_about_flags();
	ask_about_faults();
	if (!fork()) {
		ask_about_memlock();
		exit(0);
	}
	MUST(wait(&status) > 0 && status == 0);
}
