// Judges keys by their spelling.
#pragma once

#include <string>
#include <string_view>

namespace ropekit::detail {

std::string lower_case(std::string_view text);

// Turns LongcatFlash into longcat_flash.
std::string snake_case(std::string_view text);

// Says whether the text has "rope" or "rotary" in it, and not just within a word such as "property".
bool names_rotation(std::string_view text);

// Says whether a key belongs to a tower or another part that stands beside the language model.
bool names_tower(std::string_view key);

// Says whether a key turns the whole rotation on or off, as use_rope does.
bool switches_the_rotation(std::string_view key);

// Returns the key of a config that `key` misses by a slip or two of the fingers, or nothing.
std::string_view misspelling_of(std::string_view key);

}  // namespace ropekit::detail
