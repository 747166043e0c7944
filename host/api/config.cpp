// The C entry points that read a config.
#include "ropekit/c/config.h"

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <system_error>

#include "host/api/byte_buffer.hpp"
#include "host/api/check/struct_size.hpp"
#include "host/api/entry.hpp"
#include "host/float_mode.hpp"
#include "host/model/config/config.hpp"

using namespace ropekit::detail;
using ropekit::Status;

namespace {

// A folder may be that of a Hugging Face model, of Meta's or Mistral's weights, or of a diffusers pipeline.
std::filesystem::path config_file(const char* path) {
  std::error_code unreadable;  // An error is ignored here, because opening the file will report it.
  std::filesystem::path given(path);
  if (!std::filesystem::is_directory(given, unreadable)) return given;
  for (const char* name : {"config.json", "params.json", "transformer/config.json"}) {
    if (std::filesystem::exists(std::filesystem::symlink_status(given / name, unreadable)))
      return given / name;
  }
  return given / "config.json";
}

// Shortens a long path, so that an error message still has room for the cause.
std::string shown_path(const std::filesystem::path& file) {
  constexpr size_t kLongest = 200;
  const std::string& text = file.native();
  if (text.size() <= kLongest) return text;
  return "..." + text.substr(std::min(text.find('/', text.size() - kLongest), text.size()));
}

// Works like `guarded`, and sets errno last, since reporting a failure may change it.
template <class Body>
ropekit_status guarded_reading(ropekit_error* error, const Body& body) {
  int cause = 0;
  const ropekit_status status = guarded(error, [&] {
    try {
      body();
    } catch (const std::filesystem::filesystem_error& failure) {
      cause = failure.code().value();
      fail(Status::unavailable, "cannot read ", shown_path(failure.path1()), ": ", failure.code().message());
    }
  });
  if (cause != 0) errno = cause;
  return status;
}

// Stops reading just past the size limit, so that passing a file of weights by mistake fails quickly.
std::string read_file(const std::filesystem::path& file) {
  const auto cannot_read = [&] {
    const std::error_code cause(errno, std::generic_category());
    throw std::filesystem::filesystem_error("cannot read", file, cause);
  };
  const auto close = [](std::FILE* open) { std::fclose(open); };
  const std::unique_ptr<std::FILE, decltype(close)> stream(std::fopen(file.c_str(), "rbe"));
  if (stream == nullptr) cannot_read();
  std::string text;
  char block[8192];
  while (text.size() <= ROPEKIT_MAX_CONFIG_BYTES && std::feof(stream.get()) == 0) {
    text.append(block, std::fread(block, 1, sizeof block, stream.get()));
    if (std::ferror(stream.get()) != 0) cannot_read();
  }
  return text;
}

const char* or_empty(const char* text) { return text != nullptr ? text : ""; }

// Parses the config, and calls `use` on the part that the options ask for. A refusal from either step is
// reported as an invalid config.
template <class Use>
auto with_model_part(const ropekit_config_options& options, const Use& use) {
  if ((options.path == nullptr) == (options.json == nullptr)) refuse("give either path or json");
  if (options.pairing != 0 && options.pairing != ROPEKIT_INTERLEAVED &&
      options.pairing != ROPEKIT_SPLIT_HALF) {
    refuse("pairing is ", options.pairing, ", but must be interleaved, split_half or unset");
  }
  std::string origin;
  std::string content;
  if (options.path != nullptr) {
    if (*options.path == '\0') refuse("the config's path is an empty string");
    const std::filesystem::path file = config_file(options.path);
    origin = shown_path(file) + ": ";
    content = read_file(file);
  }
  const std::string_view text =
      options.path != nullptr ? content : bytes_in(options.json, options.json_size, "json");
  const DefaultFloatEnvironment environment;
  try {
    return use(find_model_part(Json::parse(text, or_empty(options.ignore)), options.pairing,
                               or_empty(options.tower)));
  } catch (const ropekit::Error& refusal) {
    fail(Status::invalid_config, origin, refusal.what());
  }
}

}  // namespace

ropekit_status ropekit_rope_from_config(const ropekit_config_options* options, ropekit_rope** rope,
                                        ropekit_error* error) {
  return guarded_reading(error, [&] {
    ropekit_rope*& result = required(rope, "rope");
    const ropekit_config_options& given = checked_struct(options, "options");
    check_seq_len(given.seq_len);
    const DefaultFloatEnvironment environment;
    const Overrides overrides = checked_overrides(given);
    result = new ropekit_rope(with_model_part(given, [&](const ModelPart& model) {
      return rope_from_config(model, or_empty(given.layer_type), given.seq_len, overrides);
    }));
  });
}

ropekit_status ropekit_config_layer_types(const ropekit_config_options* options, char* names, size_t capacity,
                                          size_t* size, ropekit_error* error) {
  return guarded_reading(error, [&] {
    const ropekit_config_options& given = checked_struct(options, "options");
    std::string packed;
    for (const std::string& type : with_model_part(given, own_layer_types))
      packed.append(type).push_back('\0');
    copy_out(packed, names, capacity, size);
  });
}

ropekit_status ropekit_rope_from_parameters(const ropekit_rope_options* options, const char* json,
                                            size_t json_size, ropekit_rope** rope, ropekit_error* error) {
  return guarded(error, [&] {
    ropekit_rope*& result = required(rope, "rope");
    const DefaultFloatEnvironment environment;
    const Json parameters = Json::parse(bytes_in(json, json_size, "json"));
    result = new ropekit_rope(rope_from_parameters(checked_rope_options(options), parameters));
  });
}

ropekit_status ropekit_rope_theta(const ropekit_rope* rope, double* theta, ropekit_error* error) {
  return guarded(error, [&] { required(theta, "theta") = required(rope, "rope").theta; });
}
