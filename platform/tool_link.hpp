// The system calls between a process and the gleaner command. Both sides use this file.
//
// None needs ptrace, so all work under Yama's restrictions, and the process keeps no descriptor and leaves no file.
#pragma once

#include <sys/socket.h>
#include <sys/types.h>
#include <sys/un.h>

#include <csignal>
#include <span>

#include "platform/units.hpp"

namespace gleaner::platform {

/// Replaces `page` with zeroed System V shared memory that its owner and root may read, and that goes away with the
/// process. The page is private if that cannot be had.
void share_page(Address page);

/// Asks a thread to call back at socket_name(token). Gives zero or a negated errno.
long send_knock(pid_t process, pid_t thread, Word token);
/// Gives the token, or zero if send_knock() did not send this signal.
Word knock_token(const siginfo_t& info);
sockaddr_un socket_name(Word token);
/// Connects to the tool. Gives a socket on which no call waits long, or a negated errno.
long call_back(Word token);
/// Says whether the other end is root, or is our own user and could as well debug this process.
bool peer_may_inspect(long socket);

/// Writes to a socket or a file without raising SIGPIPE or SIGXFSZ. Gives zero or a negated errno.
long write_fully(long descriptor, Range bytes);

/// Runs a program on the given standard input and error, and gives its exit status, or 1. The process gets no SIGCHLD,
/// and its wait() finds no child. The caller blocks its signals, and cannot be stopped until the program has ended.
int run_unnoticed(const char* const* arguments, long input, long error);

}  // namespace gleaner::platform
