// What the programs of TestDifferential print: one line of "question: answer" each time. A question is
// asked once and has no ": " in it. An answer has nothing that varies, such as an address or a QP number.
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// MUST is for the set-up, which has to work on any device.
#define MUST(condition) \
	do { \
		if (!(condition)) { \
			printf("%s:%d: not %s (errno: %s)\n", __FILE__, __LINE__, #condition, strerror(errno)); \
			exit(1); \
		} \
	} while (0)

// Each line leaves at once, so that a crash loses none and a fork repeats none.
__attribute__((constructor)) static void print_by_lines(void)
{
	setvbuf(stdout, NULL, _IOLBF, 0);
}

static inline const char *errno_name(int error)
{
	const char *name = error ? strerrorname_np(abs(error)) : "success";
	return name ? name : "an unknown error";
}

// answer_errno is for a call that returns zero or an errno.
static inline void answer_errno(const char *question, int error)
{
	printf("%s: %s\n", question, errno_name(error));
}

// answer_call is for one that sets errno, and returns zero for success.
static inline void answer_call(const char *question, int result)
{
	answer_errno(question, result ? errno : 0);
}

// answer_made is for one that sets errno, and returns NULL for failure. It returns object.
static inline void *answer_made(const char *question, void *object)
{
	answer_errno(question, object ? 0 : errno);
	return object;
}
