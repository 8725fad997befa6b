// The pool's side of the checkpoint store: it saves sessions there, keeps in memory what no file may hold,
// and clears away what expires.
#pragma once

#include "pool/ledger.h"
#include "sandbox/session/session.h"

namespace mayfly::pool {

// Any thread may call these.
class Checkpoints {
 public:
  Checkpoints(const Home& home, std::uint64_t quota, Ledger& ledger);

  checkpoint::Store store(const std::string& tenant = "") const { return store_.seen_by(tenant); }

  Result<checkpoint::Saved> save(Session& session, const checkpoint::SaveRequest& request);

  // Returns once the sandbox has ended and its id is free to be resumed.
  Result<checkpoint::Saved> pause(Session& session, checkpoint::SaveRequest request);

  Result<> remove(checkpoint::Kind kind, const std::string& ref);

  // Empty unless this process saved it. Of a checkpoint only the CA's key is kept, so that the processes in
  // its copies go on trusting their proxies. A paused sandbox keeps its secrets too.
  checkpoint::Keys keys_of(const std::string& id) const;
  std::size_t secrets_held() const;

  // Call sweep() at the start, and whenever this is readable. An idle pool with an empty store never wakes.
  int expiry_event() const { return timer_.get(); }
  void sweep();

 private:
  const Home home_;
  const checkpoint::Store store_;
  Ledger& ledger_;
  const Fd timer_;
  mutable std::mutex mutex_;
  std::map<std::string, checkpoint::Keys> keys_;  // by the record's id
};

}  // namespace mayfly::pool
