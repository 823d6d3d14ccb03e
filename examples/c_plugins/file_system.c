/* A file system for TensorFlow and for thinflow: project://NAME is the file NAME in the folder
 * that the environment variable PROJECT_FOLDER names. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define constexpr static const /* TensorFlow's header is written for C++. */
#include "tensorflow/c/experimental/filesystem/filesystem_interface.h"

typedef const TF_Filesystem* System;

/* Reports `errno` unless the call has succeeded. */
static bool check(bool succeeded, const char* what, TF_Status* status) {
  if (succeeded) TF_SetStatus(status, TF_OK, "");
  else TF_SetStatusFromIOError(status, errno, what);
  return succeeded;
}

static void close_reader(TF_RandomAccessFile* file) { close((intptr_t)file->plugin_file); }

static int64_t read_at(const TF_RandomAccessFile* file, uint64_t offset, size_t size, char* to,
                       TF_Status* status) {
  size_t done = 0;
  for (ssize_t got; done < size; done += got) {
    got = pread((intptr_t)file->plugin_file, to + done, size - done, offset + done);
    if (!check(got >= 0, "read", status)) return -1;
    if (got == 0) return TF_SetStatus(status, TF_OUT_OF_RANGE, "The file has ended."), done;
  }
  return done;
}

static void drop_writer(TF_WritableFile* file) {
  if (file->plugin_file) fclose(file->plugin_file);
}

static void append(const TF_WritableFile* file, const char* from, size_t size, TF_Status* status) {
  check(fwrite(from, 1, size, file->plugin_file) == size, "write", status);
}

static int64_t tell(const TF_WritableFile* file, TF_Status* status) {
  int64_t position = ftello(file->plugin_file);
  check(position >= 0, "tell", status);
  return position;
}

static void flush(const TF_WritableFile* file, TF_Status* status) {
  check(fflush(file->plugin_file) == 0, "flush", status);
}

static void start(TF_Filesystem* system, TF_Status* status) {
  const char* folder = getenv("PROJECT_FOLDER");
  system->plugin_filesystem = strdup(folder ? folder : ".");
  TF_SetStatus(status, TF_OK, "");
}

static void stop(TF_Filesystem* system) { free(system->plugin_filesystem); }

/* Every other function gets the path that this gives. */
static char* translate_name(System system, const char* uri) {
  const char* name = strstr(uri, "://");
  char* path;
  const char* folder = system->plugin_filesystem;
  return asprintf(&path, "%s/%s", folder, name ? name + 3 : uri) < 0 ? NULL : path;
}

static void open_reader(System system, const char* path, TF_RandomAccessFile* file,
                        TF_Status* status) {
  int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (check(descriptor >= 0, path, status)) file->plugin_file = (void*)(intptr_t)descriptor;
}

static void open_writer(System system, const char* path, TF_WritableFile* file, TF_Status* status) {
  check((file->plugin_file = fopen(path, "we")), path, status);
}

static void open_appender(System system, const char* path, TF_WritableFile* file,
                          TF_Status* status) {
  check((file->plugin_file = fopen(path, "ae")), path, status);
}

static void create_folder(System system, const char* path, TF_Status* status) {
  check(mkdir(path, 0777) == 0, path, status);
}

/* The host would take the first name after project:// for that of a machine, and not create it. */
static void create_folders(System system, const char* path, TF_Status* status) {
  char* part = strdup(path);
  for (char* end = part; (end = strchr(end + 1, '/')); *end = '/') *end = 0, mkdir(part, 0777);
  check(mkdir(part, 0777) == 0 || errno == EEXIST, path, status);
  free(part);
}

static void delete_file(System system, const char* path, TF_Status* status) {
  check(unlink(path) == 0, path, status);
}

static void delete_folder(System system, const char* path, TF_Status* status) {
  check(rmdir(path) == 0, path, status);
}

static void rename_file(System system, const char* from, const char* to, TF_Status* status) {
  check(rename(from, to) == 0, from, status);
}

static void find(System system, const char* path, TF_Status* status) {
  check(access(path, F_OK) == 0, path, status);
}

static void describe(System system, const char* path, TF_FileStatistics* to, TF_Status* status) {
  struct stat found;
  if (!check(stat(path, &found) == 0, path, status)) return;
  int64_t changed = found.st_mtim.tv_sec * INT64_C(1000000000) + found.st_mtim.tv_nsec;
  *to = (TF_FileStatistics){found.st_size, changed, S_ISDIR(found.st_mode)};
}

static int is_child(const struct dirent* entry) {
  return strcmp(entry->d_name, ".") && strcmp(entry->d_name, "..");
}

static int list(System system, const char* path, char*** names, TF_Status* status) {
  struct dirent** entries;
  int count = scandir(path, &entries, is_child, alphasort);
  if (!check(count >= 0, path, status)) return -1;
  *names = calloc(count + 1, sizeof **names);
  for (int i = 0; i < count; i++) (*names)[i] = strdup(entries[i]->d_name), free(entries[i]);
  free(entries);
  return count;
}

/* The host frees the tables, so each is a copy on the heap. */
#define ON_HEAP(type, ...) memcpy(malloc(sizeof(type)), &(type){__VA_ARGS__}, sizeof(type))

void TF_InitPlugin(TF_FilesystemPluginInfo* info) {
  *info = (TF_FilesystemPluginInfo){1, calloc(1, sizeof *info->ops), malloc, free};
  TF_SetFilesystemVersionMetadata(info->ops);
  info->ops->scheme = strdup("project");
  info->ops->random_access_file_ops = ON_HEAP(TF_RandomAccessFileOps, close_reader, read_at);
  info->ops->writable_file_ops =
      ON_HEAP(TF_WritableFileOps, drop_writer, append, tell, flush, flush, flush);
  info->ops->filesystem_ops = ON_HEAP(
      TF_FilesystemOps, .init = start, .cleanup = stop, .translate_name = translate_name,
      .new_random_access_file = open_reader, .new_writable_file = open_writer,
      .new_appendable_file = open_appender, .create_dir = create_folder,
      .recursively_create_dir = create_folders, .delete_file = delete_file,
      .delete_dir = delete_folder, .rename_file = rename_file, .path_exists = find,
      .stat = describe, .get_children = list);
}
