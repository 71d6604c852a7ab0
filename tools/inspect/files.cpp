#include "tools/inspect/files.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>
#include <random>
#include <system_error>

namespace gleaner::tools::inspect {
namespace {

Descriptor open_input(const std::string& path) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) fail_with_errno("cannot read " + path);
  return file;
}

void write_or_fail(int file, std::string_view text, const std::string& name) {
  while (!text.empty()) {
    const ssize_t count = write(file, text.data(), text.size());
    if (count < 0) fail_with_errno("cannot write " + name);
    text.remove_prefix(static_cast<Bytes>(count));
  }
}

Descriptor read_to_end(int stream, const std::string& name) {
  Descriptor copy(memfd_create("gleaner", MFD_CLOEXEC));
  std::string buffer(256_KiB, '\0');
  for (;;) {
    const ssize_t count = read(stream, buffer.data(), buffer.size());
    if (count == 0 || (count < 0 && errno == ECONNRESET)) return copy;
    if (count < 0) fail_with_errno("cannot read " + name);
    write_or_fail(copy.get(), {buffer.data(), static_cast<Bytes>(count)}, "a copy of " + name);
  }
}

}  // namespace

void fail_with_errno(const std::string& what) { throw std::system_error(errno, std::generic_category(), what); }

MappedFile::MappedFile(const std::string& path) : MappedFile(open_input(path).get(), path) {}

MappedFile::MappedFile(int descriptor, std::string name) : name_(std::move(name)) {
  struct stat status {};
  fstat(descriptor, &status);
  if (S_ISCHR(status.st_mode)) throw std::runtime_error(name_ + " is a device, not a file");
  const Descriptor copy = S_ISREG(status.st_mode) ? Descriptor() : read_to_end(descriptor, name_);
  if (copy) fstat(descriptor = copy.get(), &status);
  size_ = static_cast<Bytes>(status.st_size);
  if (size_ == 0) return;
  void* memory = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (memory == MAP_FAILED) fail_with_errno("cannot read " + name_);
  memory_.reset(static_cast<char*>(memory), [size = size_](char* start) { munmap(start, size); });
}

OutputFile::OutputFile(std::string path, Readers readers) : path_(std::move(path)) {
  namespace fs = std::filesystem;
  std::signal(SIGXFSZ, SIG_IGN);
  const mode_t mode = readers == Readers::owner ? 0600 : 0666;
  std::error_code ignored;
  const fs::file_status status = fs::status(path_, ignored);
  if ((fs::exists(status) && !fs::is_regular_file(status)) || path_ == "/dev/stdout" || path_ == "/dev/stderr") {
    file_ = Descriptor(open(path_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC | O_NOCTTY));
  } else if (path_.empty()) {
    errno = ENOENT;
  } else {
    const fs::path folder = fs::absolute(path_).parent_path();
    temporary_ = folder / (".gleaner-" + std::to_string(std::random_device()()));
    // With no name, it leaves nothing behind even if this process is killed. Not every file system can do that.
    file_ = Descriptor(open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode));
    has_name_ = !file_ && errno == EOPNOTSUPP;
    if (has_name_) file_ = Descriptor(open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode));
  }
  if (!file_) fail_with_errno("cannot write " + path_);
}

OutputFile::~OutputFile() {
  if (has_name_) unlink(temporary_.c_str());
}

void OutputFile::flush() { write_or_fail(file_.get(), {buffer_.data(), std::exchange(used_, 0)}, path_); }

void OutputFile::write(std::string_view text) {
  if (used_ + text.size() > buffer_.size()) flush();
  if (text.size() > buffer_.size()) return write_or_fail(file_.get(), text, path_);
  used_ += text.copy(&buffer_[used_], text.size());
}

void OutputFile::commit() {
  flush();
  if (temporary_.empty()) return;
  has_name_ = has_name_ || linkat(AT_FDCWD, file_.path().c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) == 0;
  if (!has_name_ || close(file_.release()) != 0 || rename(temporary_.c_str(), path_.c_str()) != 0)
    fail_with_errno("cannot write " + path_);
  has_name_ = false;
}

}  // namespace gleaner::tools::inspect
