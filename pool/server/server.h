// The pool's socket, and a thread for each client of it.
#pragma once

#include "pool/server/routes.h"

namespace mayfly::pool {

// A listening socket that only this user may open. Its name goes when this does.
class Listener {
 public:
  // Takes the place of a dead pool's socket, and of nothing else. "fd:N" is a socket that listens already.
  // Call it before any thread starts.
  static Result<Listener> open(const std::string& path);

  Listener(Listener&&) = default;
  ~Listener();

  int fd() const { return socket_.get(); }

 private:
  Listener() = default;

  Fd socket_;
  std::string path_;
  ino_t inode_ = 0;
};

class Server {
 public:
  explicit Server(Pool& pool) : pool_(pool) {}

  // Takes the clients that are waiting. False if it had to leave some for want of descriptors.
  bool accept_clients(int listener);

  // The same for the connections that a gateway passes, each in a message that holds its tenant's name. False
  // if the channel has closed.
  bool accept_tenants(int channel);

  // Gives the answers under way until the deadline, then cuts every client off and waits for its thread.
  void close(Deadline deadline);

 private:
  void admit(Fd socket, const std::string& tenant);
  void serve(Connection& client);

  Pool& pool_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Connection> clients_;
  std::size_t answering_ = 0;
};

}  // namespace mayfly::pool
