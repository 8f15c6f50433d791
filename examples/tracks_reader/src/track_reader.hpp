// Follows each track by its id from one Tracks message to the next.
#pragma once

#include <cmath>
#include <cstdint>
#include <sstream>
#include <string>
#include <unordered_map>
#include <utility>

#include <corematch_msgs/msg/tracks.hpp>

class TrackReader {
public:
  // A line about this frame: its tracks, how far they moved, and their disparity in camera 1.
  std::string read(const corematch_msgs::msg::Tracks &tracks) {
    if (tracks.status == tracks.STATUS_FROZEN) return "frozen";  // it has no tracks, but they resume afterwards
    if (tracks.restart) last_.clear();

    std::unordered_map<uint64_t, Pixel> now;
    Mean motion, disparity;
    for (size_t i = 0; i < tracks.ids.size(); ++i) {
      const Pixel pixel{tracks.points[2 * i], tracks.points[2 * i + 1]};  // rays and velocities are laid out alike
      now[tracks.ids[i]] = pixel;
      if (const auto before = last_.find(tracks.ids[i]); before != last_.end()) {
        motion.add(std::hypot(pixel.x - before->second.x, pixel.y - before->second.y));
      }
      // With one camera, found1 is empty.
      if (!tracks.found1.empty() && tracks.found1[i]) disparity.add(pixel.x - tracks.points1[2 * i]);
    }
    last_ = std::move(now);  // an id that is lost never returns

    std::ostringstream line;
    line << tracks.ids.size() << " tracks, " << motion.count << " moved by " << motion.value << " px, "
         << disparity.count << " in camera 1 at " << disparity.value << " px";
    return line.str();
  }

private:
  struct Pixel {
    float x, y;
  };

  struct Mean {
    int count = 0;
    float value = 0;
    void add(float sample) { value += (sample - value) / ++count; }
  };

  std::unordered_map<uint64_t, Pixel> last_;
};
