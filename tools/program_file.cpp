#include "tools/program_file.hpp"

#include <fcntl.h>
#include <gelf.h>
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

/// A file as libelf reads it. The handle is null if the file cannot be read.
struct ElfFile {
  explicit ElfFile(const std::filesystem::path& path) : descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    elf_version(EV_CURRENT);
    handle = elf_begin(descriptor, ELF_C_READ, nullptr);
  }
  ~ElfFile() {
    elf_end(handle);
    if (descriptor >= 0) close(descriptor);
  }
  ElfFile(const ElfFile&) = delete;
  ElfFile& operator=(const ElfFile&) = delete;

  int descriptor;
  Elf* handle = nullptr;
};

bool has_soname(Elf* file, const GElf_Phdr& segment) {
  Elf_Data* entries = elf_getdata_rawchunk(file, static_cast<off_t>(segment.p_offset), segment.p_filesz, ELF_T_DYN);
  GElf_Dyn entry{};
  for (int index = 0; gelf_getdyn(entries, index, &entry) != nullptr && entry.d_tag != DT_NULL; ++index) {
    if (entry.d_tag == DT_SONAME) return true;
  }
  return false;
}

/// Having no interpreter, the loader itself looks like a static program, except that it has a library's name.
bool uses_loader(Elf* file) {
  GElf_Phdr segment{};
  for (int index = 0; gelf_getphdr(file, index, &segment) != nullptr; ++index) {
    if (segment.p_type == PT_INTERP || (segment.p_type == PT_DYNAMIC && has_soname(file, segment))) return true;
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
  const ElfFile file(binary);
  GElf_Ehdr header{};
  if (gelf_getehdr(file.handle, &header) == nullptr) return {};
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != EM_X86_64) {
    return subject + " is not a 64-bit x86 program, which is all that libgleaner.so fits";
  }
  if (uses_loader(file.handle)) return {};
  return subject + " is statically linked, so nothing can be preloaded into it; link it dynamically";
}

}  // namespace gleaner::tools
