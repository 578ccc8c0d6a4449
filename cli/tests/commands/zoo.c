/* Starts processes in each way that a shell cannot. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static char *leaf[] = {"/proc/self/exe", "leaf", 0};
static char stack[1 << 16];

static int nothing(void *unused) { return unused != 0; }
static void *forks(void *unused) { if (!fork()) _exit(0); wait(0); return unused; }
static void *execs(void *unused) { execv(*leaf, leaf); return unused; }

int main(int argc, char **argv) {
  pid_t pid;
  pthread_t thread;
  if (argc < 2) return 2;
  if (!strcmp(argv[1], "storm"))
    for (int left = atoi(argv[2]); left--; wait(0))
      if (!vfork()) _exit(0);
  if (strcmp(argv[1], "all")) return 0;
  for (int round = 0; round < 5; round++) {
    if (!vfork()) { execv(*leaf, leaf); _exit(1); }
    posix_spawn(&pid, *leaf, 0, 0, leaf, 0);
    posix_spawn(&pid, "/missing", 0, 0, leaf, 0);
    /* A process that ends without a signal, which ptrace reports as it does a thread. */
    waitpid(clone(nothing, stack + sizeof stack, 0, 0), 0, __WALL);
    while (wait(0) > 0) {}
    pthread_create(&thread, 0, forks, 0);
    pthread_join(thread, 0);
    if (!fork()) { pthread_create(&thread, 0, execs, 0); pause(); }
    /* A leader that ends before its thread. */
    if (!fork()) { pthread_create(&thread, 0, forks, 0); pthread_exit(0); }
    /* A daemon, which goes on once all the others have closed a pipe by ending. */
    int ends[2];
    if (pipe(ends)) return 1;
    if (!fork()) {
      setsid();
      if (!fork()) { close(ends[1]); if (!read(ends[0], stack, 1)) execv(*leaf, leaf); }
      _exit(0);
    }
    while (wait(0) > 0) {}
  }
  return 0;
}
