/* A process whose main thread exits. Its other thread then says "up", and spins, rests, or rests above a spinning child. */
#include <pthread.h>
#include <string.h>
#include <unistd.h>

static pthread_t main_thread;

static void *go_on(void *mode) {
  pthread_join(main_thread, 0);
  int spins = !strcmp(mode, "spin") || (!strcmp(mode, "fork") && !fork());
  if (write(1, "up\n", 3) < 0) return 0;
  for (;;)
    if (!spins) pause();
}

int main(int argc, char **argv) {
  pthread_t thread;
  if (argc < 2) return 2;
  main_thread = pthread_self();
  pthread_create(&thread, 0, go_on, argv[1]);
  pthread_exit(0);
}
