// The runtime's reading of seccomp filters, against the kernel's.
#include "platform/seccomp.hpp"

#include <gtest/gtest.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <random>
#include <vector>

#include "platform/x86_64/syscall.hpp"

namespace gleaner::platform::seccomp {
namespace {

constexpr long kTried = SYS_getppid;

sock_filter statement(unsigned code, std::uint32_t value) { return {static_cast<std::uint16_t>(code), 0, 0, value}; }

/// Judges kTried by random arithmetic on its arguments, and allows every other call.
std::vector<sock_filter> random_filter(std::mt19937& random) {
  const auto below = [&](std::size_t bound) { return static_cast<std::uint32_t>(random() % bound); };
  const auto pick = [&](std::initializer_list<unsigned> choices) { return choices.begin()[below(choices.size())]; };
  std::vector<sock_filter> code{statement(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kTried, 1, 0),
                                statement(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                                statement(BPF_ST, 0),
                                statement(BPF_ST, 1),
                                statement(BPF_MISC | BPF_TAX, 0)};
  for (int step = 0; step < 12; ++step) {
    const unsigned source = pick({BPF_K, BPF_X});
    const std::array choices{
        statement(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args) + sizeof(std::uint32_t) * below(12)),
        statement(pick({BPF_LD, BPF_LDX}) | pick({BPF_IMM, BPF_MEM, BPF_LEN}), below(2)),
        statement(pick({BPF_ST, BPF_STX}), below(2)),
        statement(pick({BPF_MISC | BPF_TAX, BPF_MISC | BPF_TXA, BPF_ALU | BPF_NEG, BPF_JMP | BPF_JA}), 0),
        statement(BPF_ALU | pick({BPF_ADD, BPF_SUB, BPF_MUL, BPF_DIV, BPF_OR, BPF_AND, BPF_XOR}) | source,
                  1 + below(99)),
        statement(BPF_ALU | pick({BPF_LSH, BPF_RSH}) | BPF_K, below(8)),
        sock_filter{static_cast<std::uint16_t>(BPF_JMP | pick({BPF_JEQ, BPF_JGT, BPF_JGE, BPF_JSET}) | source), 0, 1,
                    below(99)}};
    code.push_back(choices[below(choices.size())]);
  }
  code.insert(code.end(), {statement(BPF_ALU | BPF_ADD | BPF_X, 0), BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, 1, 0, 1),
                           statement(BPF_RET | BPF_K, pick({SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_TRAP})),
                           statement(BPF_RET | BPF_K, pick({SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO | EPERM}))});
  return code;
}

int status_under(std::vector<sock_filter>& code, const Call& call) {
  const pid_t child = fork();
  if (child == 0) {
    const sock_fprog program{static_cast<std::uint16_t>(code.size()), code.data()};
    prctl(PR_SET_DUMPABLE, 0);
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)
      _exit(1);
    unguarded_syscall(call.number, std::bit_cast<SyscallArguments>(call.arguments));
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

TEST(Seccomp, JudgesAsTheKernelDoes) {
  std::mt19937 random(1);
  std::array<int, 2> verdicts{};
  for (int round = 0; round < 300; ++round) {
    std::vector<sock_filter> code = random_filter(random);
    Call call{kTried};
    for (Word& argument : call.arguments) argument = Word{random() % 200} << 32 | random() % 200;
    const int status = status_under(code, call);
    ASSERT_TRUE(status == 0 || WIFSIGNALED(status)) << "the kernel refused filter " << round;
    ASSERT_EQ(is_harmless(code, call), status == 0) << "filter " << round;
    ++verdicts[status == 0 ? 1 : 0];
  }
  EXPECT_GT(std::min(verdicts[0], verdicts[1]), 50);
}

}  // namespace
}  // namespace gleaner::platform::seccomp
