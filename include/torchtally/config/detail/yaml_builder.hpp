#pragma once

#include <fmt/format.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/mark.h>

#include <algorithm>
#include <cstddef>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "torchtally/config/detail/document.hpp"
#include "torchtally/config/detail/values.hpp"
#include "torchtally/detail/support/json_text.hpp"
#include "torchtally/detail/support/text_encoding.hpp"

namespace torchtally::detail {

/// Builds the tree from the parser's events, so that each alias is weighed against the limits before it is copied.
class YamlBuilder final : public YAML::EventHandler {
 public:
  [[nodiscard]] ConfigTree take_root() { return std::move(root_); }

  /// Where the last value began.
  [[nodiscard]] int line() const { return line_; }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override { add_scalar(mark, anchor, nullptr, 0); }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& text) override {
    check_tag(mark, tag);
    if (!is_utf8(text)) throw YAML::ParserException{mark, "an escape here is not a Unicode character"};
    const bool quoted = tag == "!" || tag.ends_with(":str");
    add_scalar(mark, anchor, quoted ? ConfigTree(text) : plain_value(text), text.size());
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) throw YAML::ParserException{mark, "an alias refers to something that contains it"};
    count(mark, found->second.size);
    add(mark, YAML::NullAnchor, found->second);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(mark, tag, anchor, ConfigTree::array());
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(mark, tag, anchor, ConfigTree::object());
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  /// With every alias expanded.
  struct Size {
    std::size_t values = 1;
    std::size_t bytes = 0;
    std::size_t depth = 0;
  };

  struct Node {
    ConfigTree value{};
    Size size{};
  };

  struct OpenNode {
    Node node{};
    YAML::Mark mark{};
    YAML::anchor_t anchor = YAML::NullAnchor;
    std::set<std::string> keys{};
    /// Between a key and its value, where that value goes.
    ConfigTree* slot = nullptr;
  };

  static void check_tag(const YAML::Mark& mark, const std::string& tag) {
    if (tag.empty() || tag == "?" || tag == "!") return;
    for (const std::string_view type : {"str", "int", "float", "bool", "null", "seq", "map"}) {
      if (tag == fmt::format("tag:yaml.org,2002:{}", type)) return;
    }
    throw YAML::ParserException{mark, "tags are not supported; put text that begins with ! in quotes"};
  }

  static void check_limit(const YAML::Mark& mark, std::size_t amount, std::size_t limit, std::string_view unit) {
    if (amount > limit) throw YAML::ParserException{mark, fmt::format("more than the limit of {} {}", limit, unit)};
  }

  void count(const YAML::Mark& mark, const Size& size) {
    line_ = mark.line + 1;
    values_ += size.values;
    bytes_ += size.bytes;
    check_limit(mark, values_, config_limits.max_values, "values, with aliases expanded");
    check_limit(mark, bytes_, 4 * max_config_bytes, "bytes, with aliases expanded");
    check_limit(mark, open_.size() + size.depth, config_limits.max_depth, "levels of nesting");
  }

  void add_scalar(const YAML::Mark& mark, YAML::anchor_t anchor, ConfigTree value, std::size_t bytes) {
    count(mark, {.bytes = bytes});
    add(mark, anchor, {std::move(value), {.bytes = bytes}});
  }

  void open(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor, ConfigTree empty) {
    check_tag(mark, tag);
    count(mark, {.depth = 1});
    open_.push_back({.node = {std::move(empty), {.depth = 1}}, .mark = mark, .anchor = anchor});
  }

  void close() {
    OpenNode closed = std::move(open_.back());
    open_.pop_back();
    if (closed.keys.contains("<<")) merge(closed.mark, closed.node.value, closed.keys);
    add(closed.mark, closed.anchor, std::move(closed.node));
  }

  /// `<<: *defaults` supplies the keys that a section does not give itself.
  static void merge(const YAML::Mark& mark, ConfigTree& section, std::set<std::string>& keys) {
    ConfigTree sources = std::move(section["<<"]);
    section.erase("<<");
    if (!sources.is_array()) sources = ConfigTree::array({std::move(sources)});
    for (const ConfigTree& source : sources) {
      if (!source.is_object()) throw YAML::ParserException{mark, "<< takes a section or a list of sections"};
      for (const auto& item : source.items()) {
        if (ConfigTree* const slot = add_member(section, keys, item.key())) *slot = item.value();
      }
      check_limit(mark, section.size(), config_limits.max_keys, "keys in one place");
    }
  }

  void add(const YAML::Mark& mark, YAML::anchor_t anchor, Node node) {
    if (anchor != YAML::NullAnchor) anchors_[anchor] = node;
    if (open_.empty()) {
      if (node.value.is_null()) return;
      if (!root_.is_null()) throw YAML::ParserException{mark, "expected one document, got a second"};
      root_ = std::move(node.value);
      return;
    }
    auto& [parent, size] = open_.back().node;
    ConfigTree*& slot = open_.back().slot;
    size = {size.values + node.size.values, size.bytes + node.size.bytes, std::max(size.depth, node.size.depth + 1)};
    if (parent.is_array()) {
      parent.push_back(std::move(node.value));
    } else if (slot != nullptr) {
      *slot = std::move(node.value);
      slot = nullptr;
    } else {
      const auto key = text_from(node.value);
      if (!key) throw YAML::ParserException{mark, "expected a name as the key, got " + sort_of(node.value)};
      slot = add_member(parent, open_.back().keys, *key);
      if (slot == nullptr) {
        throw YAML::ParserException{mark, fmt::format("the key \"{}\" is given twice", printable_key({*key}))};
      }
      check_limit(mark, parent.size(), config_limits.max_keys, "keys in one place");
    }
  }

  ConfigTree root_;
  std::deque<OpenNode> open_;  // Never moves a node, which `slot` points into.
  std::map<YAML::anchor_t, Node> anchors_;
  std::size_t values_ = 0;
  std::size_t bytes_ = 0;
  int line_ = 1;
};

}  // namespace torchtally::detail
