#include "tools/program_file.hpp"

#include <elf.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <sstream>

#include "tools/command.hpp"

namespace gleaner::tools {
namespace {

constexpr int kNotFoundStatus = 127;
constexpr int kDeepestScript = 4;  // The kernel's limit on interpreters that are themselves scripts.

bool is_runnable(const std::filesystem::path& path) {
  return access(path.c_str(), X_OK) == 0 && std::filesystem::is_regular_file(path);
}

template <class Record>
bool read_record(std::istream& file, std::uint64_t offset, Record& record) {
  return static_cast<bool>(
      file.seekg(static_cast<std::streamoff>(offset)).read(reinterpret_cast<char*>(&record), sizeof record));
}

/// Having no interpreter, the loader itself looks like a static program, except that it has a library's name.
bool uses_loader(std::istream& file, const Elf64_Ehdr& header) {
  Elf64_Phdr segment{};
  for (unsigned i = 0; i < header.e_phnum && read_record(file, header.e_phoff + i * sizeof segment, segment); ++i) {
    if (segment.p_type == PT_INTERP) return true;
    Elf64_Dyn entry{};
    for (auto at = segment.p_offset; segment.p_type == PT_DYNAMIC && read_record(file, at, entry); at += sizeof entry) {
      if (entry.d_tag == DT_SONAME) return true;
      if (entry.d_tag == DT_NULL) break;
    }
  }
  return false;
}

const char* privilege_gained(const std::filesystem::path& program) {
  struct stat status {};
  struct statvfs mount {};
  if (stat(program.c_str(), &status) != 0 || statvfs(program.c_str(), &mount) != 0) return nullptr;
  if ((mount.f_flag & ST_NOSUID) != 0 || prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1) return nullptr;
  if ((status.st_mode & S_ISUID) != 0 && status.st_uid != getuid()) return "is setuid";
  if ((status.st_mode & S_ISGID) != 0 && status.st_gid != getgid()) return "is setgid";
  if (getuid() != 0 && getxattr(program.c_str(), "security.capability", nullptr, 0) > 0) return "has file capabilities";
  return nullptr;
}

/// Empty unless `script` starts with #!.
std::filesystem::path interpreter_of(const std::filesystem::path& script) {
  char line[256] = {};
  std::ifstream(script).get(line, sizeof line);
  std::string interpreter;
  if (line[0] == '#' && line[1] == '!') std::istringstream(line + 2) >> interpreter;
  return interpreter;
}

}  // namespace

std::filesystem::path find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) {
    if (is_runnable(name)) return name;
    if (access(name.c_str(), F_OK) != 0) throw Failure(name + ": " + std::strerror(errno), kNotFoundStatus);
    throw Failure(name + " is not an executable file", kCannotRunStatus);
  }
  const char* search = std::getenv("PATH");
  std::istringstream folders(std::string(search != nullptr ? search : "/bin:/usr/bin") + ':');
  for (std::string folder; std::getline(folders, folder, ':');) {
    auto candidate = std::filesystem::path(folder.empty() ? "." : folder) / name;
    if (is_runnable(candidate)) return candidate;
  }
  throw Failure(name + ": command not found" + (is_runnable(name) ? "; try ./" + name : ""), kNotFoundStatus);
}

std::filesystem::path binary_behind(const std::filesystem::path& program) {
  std::filesystem::path binary = program;
  for (int depth = 0; depth < kDeepestScript && !interpreter_of(binary).empty(); ++depth) {
    binary = interpreter_of(binary);
  }
  return binary;
}

std::optional<std::string> obstacle_to_preloading(const std::filesystem::path& program) {
  const std::filesystem::path binary = binary_behind(program);
  const std::string subject = (binary == program ? "" : program.string() + "'s interpreter ") + binary.string();
  if (const char* privilege = privilege_gained(binary)) {
    return subject + " " + privilege + ", so the loader ignores LD_PRELOAD; run a plain copy of it, or link it with " +
           "libgleaner.so";
  }
  std::ifstream file(binary, std::ios::binary);
  Elf64_Ehdr header{};
  if (!read_record(file, 0, header) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return {};
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != EM_X86_64) {
    return subject + " is not a 64-bit x86 program, which is all that libgleaner.so fits";
  }
  if (uses_loader(file, header)) return {};
  return subject + " is statically linked, so nothing can be preloaded into it; link it dynamically";
}

}  // namespace gleaner::tools
