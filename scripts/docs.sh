# shellcheck shell=bash
# ./run docs. Sourced by ./run, which sets $root and $build.

make_reference() {
  local doxygen version folder=${build:?}/reference
  doxygen=$(environment_from "${root:?}/.ci/doxygen.yml")/bin/doxygen
  version=$(sed -n 's/^#define TORCHTALLY_VERSION "\(.*\)"/\1/p' "$root/include/torchtally/version.hpp")
  rm -rf "$folder" # Doxygen would leave the pages of names that are gone.
  mkdir -p "$folder"
  cd "$root" || return
  TORCHTALLY_VERSION=$version TORCHTALLY_REFERENCE=$folder "$doxygen" scripts/reference/Doxyfile ||
    die "docs: Doxygen failed. See the lines above."
  awk -f scripts/reference/uncommented.awk "$folder"/xml/*.xml >&2 ||
    die "docs: every public name needs a /// comment of its own."
  rm -r "$folder/xml"
  ! grep -rlE --include='*.html' '\bdetail::' "$folder" >&2 ||
    die "docs: the pages above show a name from detail. scripts/reference/public_view.awk says what to show instead."
  echo "The reference is at $folder/index.html"
}
