// Protection domains.
#include <infiniband/verbs.h>

#include "answer.h"

int main(void)
{
	static char buffer[64];
	struct ibv_device **list = ibv_get_device_list(NULL);
	MUST(list && list[0]);
	struct ibv_context *context = ibv_open_device(list[0]);
	MUST(context);
	struct ibv_pd *pd = answer_made("a PD", ibv_alloc_pd(context));
	struct ibv_mr *mr = ibv_reg_mr(pd, buffer, sizeof buffer, 0);
	MUST(mr);
	answer_errno("freeing a PD that has a region", ibv_dealloc_pd(pd));
	MUST(!ibv_dereg_mr(mr));
	answer_errno("freeing it after the region", ibv_dealloc_pd(pd));
}
