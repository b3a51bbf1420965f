// Times a bare loop of RMA writes on libfabric's provider tcp, with as many under way as gogex allows itself.
//
//   writes send|receive SENDER RECEIVER BYTES ITERATIONS WARMUPS
//
// The two are IPv4 addresses. Both ends spin. The sender prints "result" and the nanoseconds for each write.
#include <arpa/inet.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { port = 5002, key = 1, depth = 6, patience = 300 };

#define CHECK(call) check(call, #call)

static long check(long result, const char *call) {
  if (result < 0 && result != -FI_EAGAIN) {
    fprintf(stderr, "writes: %s: %s\n", call, fi_strerror(-result));
    exit(1);
  }
  return result;
}

static struct fid_cq *cq;
static struct fid_ep *ep;

static int completed(void) {
  struct fi_cq_entry entries[depth];
  long n = CHECK(fi_cq_read(cq, entries, depth));
  return n > 0 ? n : 0;
}

static void flood(const struct fi_msg_rma *write, int count) {
  for (int posted = 0, done = 0; done < count; done += completed()) {
    while (posted < count && posted - done < depth && CHECK(fi_writemsg(ep, write, FI_COMPLETION | FI_DELIVERY_COMPLETE)) == 0) posted++;
  }
}

static double nanoseconds(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return 1e9 * t.tv_sec + t.tv_nsec;
}

int main(int argc, char **argv) {
  if (argc != 7) return fputs("writes: want send|receive SENDER RECEIVER BYTES ITERATIONS WARMUPS\n", stderr), 2;
  int sending = !strcmp(argv[1], "send"), iterations = atoi(argv[5]);
  size_t bytes = atol(argv[4]), huge = 2 << 20;
  char service[8];
  snprintf(service, sizeof service, "%d", port);
  alarm(patience);

  struct fi_info *hints = fi_allocinfo(), *info;
  hints->caps = FI_MSG | FI_RMA;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
  hints->fabric_attr->prov_name = strdup("tcp");
  CHECK(fi_getinfo(FI_VERSION(1, 17), argv[sending ? 2 : 3], service, FI_SOURCE, hints, &info));
  struct fid_fabric *fabric;
  struct fid_domain *domain;
  struct fid_av *av;
  struct fid_mr *mr;
  CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
  CHECK(fi_domain(fabric, info, &domain, NULL));
  CHECK(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &av, NULL));
  CHECK(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT}, &cq, NULL));
  CHECK(fi_endpoint(domain, info, &ep, NULL));
  CHECK(fi_ep_bind(ep, &av->fid, 0));
  CHECK(fi_ep_bind(ep, &cq->fid, FI_SEND | FI_RECV));
  CHECK(fi_enable(ep));
  size_t whole = (bytes + huge - 1) / huge * huge;
  char *block = aligned_alloc(huge, whole), end = 0;
  madvise(block, whole, MADV_HUGEPAGE);  // as a segment is
  memset(block, 1, bytes);
  CHECK(fi_mr_reg(domain, block, bytes, FI_WRITE | FI_REMOTE_WRITE, 0, key, 0, &mr, NULL));

  if (!sending) {
    CHECK(fi_recv(ep, &end, 1, NULL, FI_ADDR_UNSPEC, &end));
    while (!completed()) {
    }
    return 0;
  }
  struct sockaddr_in receiver = {AF_INET, htons(port), {inet_addr(argv[3])}};
  struct fi_msg_rma write = {&(struct iovec){block, bytes}, NULL, 1, 0, &(struct fi_rma_iov){0, bytes, key}, 1, &end};
  CHECK(fi_av_insert(av, &receiver, 1, &write.addr, 0, NULL));
  flood(&write, atoi(argv[6]));
  double start = nanoseconds();
  flood(&write, iterations);
  printf("result %.4f\n", (nanoseconds() - start) / iterations);
  while (CHECK(fi_send(ep, &end, 1, NULL, write.addr, &end))) completed();
  while (!completed()) {
  }
  return 0;
}
