#!/usr/bin/env bash
# Copies the report's CSS and JavaScript into a header, so that the library needs no build step. Run it after editing
# those files. With --check, it changes nothing, and fails if the header is stale.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../include/torchtally/report/detail"

# The page has a single script, so the modules are joined in the order of their imports.
joined_modules() {
  cat assets/{basics,plot,pointer,folding,charts,lists,modules,roofline,profile,media,page}.js |
    awk '/^import / { in_import = 1 } !in_import { sub(/^export /, ""); print } /;$/ { in_import = 0 }' | cat -s
}

header() {
  cat <<TEXT
#pragma once

// Generated from assets/ by scripts/embed_assets.sh. Edit those files, and then run the script.

#include <string_view>

namespace torchtally::detail::report_assets {

inline constexpr std::string_view style = R"css(
$(cat assets/{style,profile,media}.css)
)css";

inline constexpr std::string_view script = R"js(
$(joined_modules)
)js";

}  // namespace torchtally::detail::report_assets
TEXT
}

if [[ ${1:-} != --check ]]; then
  header >assets.hpp
elif ! header | cmp -s - assets.hpp; then
  echo "$PWD/assets.hpp is stale; run scripts/embed_assets.sh" >&2
  exit 1
fi
