// Where a guest's content waits, in files named by number, and how much of it a guest may send.
#pragma once

#include <functional>
#include <memory>
#include <set>

#include "writeback/writeback.h"

namespace mayfly::writeback {

// A private folder of received content. It starts in Mayfly's state folder. If that runs out of space,
// it moves once, to the filesystem that the changes are bound for.
class Staging {
 public:
  struct Place {
    std::string path;
    Fd folder;
  };
  using MakePlace = std::function<Result<Place>()>;

  Staging(Place place, const Allowance& allowance, MakePlace make_spare = {})
      : place_(std::move(place)), allowance_(allowance), make_spare_(std::move(make_spare)) {}

  int folder() const { return place_.folder.get(); }
  const std::string& path() const { return place_.path; }
  Allowance& allowance() { return allowance_; }

  struct NewFile {
    std::string name;
    Fd file;
  };
  Result<NewFile> add();
  // Returns its name.
  Result<std::string> add_file(std::string_view content);

  // Runs a step that writes to the file. If the disk is full, it runs again in the new place.
  Result<> write(NewFile& file, const std::function<Result<>(int file)>& step);

  // Moves now if little room is left for the work ahead. After this, folder() and path() stay as they are.
  void settle();

 private:
  bool make_room(const Error& error);
  Result<> copy_to(const Place& spare) const;

  Place place_;
  Allowance allowance_;
  MakePlace make_spare_;
  std::size_t count_ = 0;
};

struct Arrival {
  Node node;
  std::string content;  // a file's name in the staging folder; hard links share it
};

struct Received {
  std::map<std::string, Arrival, std::less<>> present;
  std::set<std::string, std::less<>> removed;
  // Entries that were not asked for → whether it is a folder.
  std::map<std::string, bool, std::less<>> left_out;
  // An entry's old path → where it is now. Empty stands for some excluded path.
  std::multimap<std::string, std::string, std::less<>> moved_out;
  std::set<std::string> linked;                             // content that has several names
  std::map<std::string, std::string, std::less<>> refused;  // entries that cannot come back → why
  std::map<std::string, std::string> moved;  // a file that has no content yet → its path on the mount's disk
  Result<> status;                           // after a failure, the rest is what had arrived whole
};

}  // namespace mayfly::writeback
