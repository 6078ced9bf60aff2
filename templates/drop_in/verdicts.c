// The self-test runs in a child, so that a build which it cannot read brings down only that, and its memory is all given back.

#include "drop_in.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static char* first_line(FILE* file) {
  char* line = NULL;
  size_t room = 0;
  if (!file) return NULL;
  if (getline(&line, &room, file) < 0) free(line), line = NULL;
  fclose(file);
  return line;
}

static char* ask_child(const Library* library, int device) {
  size_t count = 0;
  while (environ[count]) count++;
  char order[PATH_MAX + 64], *environment[count + 2];
  snprintf(order, sizeof order, TRIAL_VARIABLE "=%c%s", 'a' + device, library->path);
  environment[0] = order;
  memcpy(environment + 1, environ, (count + 1) * sizeof *environ);

  int ends[2];
  if (pipe2(ends, O_CLOEXEC)) return NULL;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  pid_t child;
  char* arguments[] = {"gpu-advisor-self-test", "--version", NULL};  // harmless, should the program ever reach its main
  const int failed = posix_spawn(&child, "/proc/self/exe", &actions, NULL, arguments, environment);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  char* report = first_line(fdopen(ends[0], "r"));
  if (!failed) waitpid(child, NULL, 0);
  return report;
}

static const char* verdicts_in(const char* report, const Card** card) {
  const int number = report ? report[0] - 'a' : -1;
  if (number < 0 || number >= CARD_COUNT || report[1] != ':') return NULL;
  const size_t count = strspn(report + 2, (char[]){FASTER, SLOWER, WRONG, 0});
  *card = &CARDS[number];
  return count == (size_t)CARDS[number].route_count && report[2 + count] == '\n' ? report + 2 : NULL;
}

static uint64_t hashed(uint64_t hash, const void* bytes, size_t count) {
  for (size_t i = 0; i < count; i++) hash = (hash ^ ((const uint8_t*)bytes)[i]) * 0x100000001b3;  // FNV-1a
  return hash;
}

static uint64_t with_file(uint64_t hash, const void* function) {
  Dl_info info = {.dli_fname = ""};
  struct stat file = {0};
  dladdr(function, &info), stat(info.dli_fname, &file);
  const int64_t facts[] = {file.st_size, file.st_mtim.tv_sec, file.st_mtim.tv_nsec};
  return hashed(hashed(hash, info.dli_fname, strlen(info.dli_fname)), facts, sizeof facts);
}

// A report holds for one drop-in, one build of the engine, one kind of card and one driver.
static uint64_t key_of(const Library* library, const char* card_name) {
  const int driver = driver_version(library);
  uint64_t hash = hashed(0xcbf29ce484222325, TABLE_DIGEST, strlen(TABLE_DIGEST));
  hash = hashed(hashed(hash, card_name, strlen(card_name)), &driver, sizeof driver);
  return with_file(with_file(hash, dlsym(library->handle, STOCK_ATTENTION)), dlsym(library->handle, "ggml_init"));
}

static void path_of(uint64_t key, char* path, size_t room) {
  const char *own = getenv("GPU_ADVISOR_CACHE"), *caches = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
  const char* folder = own && *own ? own : caches && *caches ? caches : home;
  const char* within = folder == own ? "" : folder == caches ? "/gpu-advisor" : "/.cache/gpu-advisor";
  if (folder) snprintf(path, room, "%s%s/self-tests/%016llx", folder, within, (unsigned long long)key);
}

// Where this fails, as in a read-only container, the self-test runs at each start.
static void keep(char* path, const char* report) {
  for (char* slash = path; *slash && (slash = strchr(slash + 1, '/'));) *slash = 0, mkdir(path, 0777), *slash = '/';
  FILE* file = fopen(path, "we");
  if (file) fputs(report, file), fclose(file);
}

static const char* first_verdicts(const Library* library, int device, const char* name, uint64_t key, const Card** card) {
  char path[PATH_MAX] = "";
  path_of(key, path, sizeof path);
  const char* verdicts = verdicts_in(first_line(fopen(path, "re")), card);
  if (!verdicts) {
    say("testing its kernels against this build's own on the %s, once", name);
    const char* report = ask_child(library, device);
    if (!(verdicts = verdicts_in(report, card))) return say("stepping aside on the %s: the self-test did not finish", name), NULL;
    keep(path, report);
  }
  if (strchr(verdicts, WRONG)) return say("stepping aside on the %s: its results differ from this build's (%s)", name, path), NULL;
  int faster = 0;
  for (const char* verdict = verdicts; *verdict; verdict++) faster += *verdict == FASTER;
  say("agrees with this build on the %s in all %d cases, and takes the %d in which it is faster", name, (*card)->route_count, faster);
  return verdicts;
}

// A letter for each of the card's routes, or NULL if none may be taken.
const char* verdicts_for(const Library* library, int device, const Card** card) {
  static struct { uint64_t key; const Card* card; const char* verdicts; } known[2 * MOST_DEVICES];
  static size_t count;
  char name[256] = "";
  void (*describe)(int, char*, size_t) = dlsym(library->handle, "ggml_backend_cuda_get_device_description");
  if (describe) describe(device, name, sizeof name);
  const uint64_t key = key_of(library, name);
  size_t i = 0;
  while (i < count && known[i].key != key) i++;
  if (i == sizeof known / sizeof *known) return NULL;
  if (i == count) known[count++].key = key, known[i].verdicts = first_verdicts(library, device, name, key, &known[i].card);
  *card = known[i].card;
  return known[i].verdicts;
}
