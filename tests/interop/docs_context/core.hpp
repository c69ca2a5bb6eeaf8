#pragma once

// What a snippet of the manual takes as given if it includes <torchtally/core.hpp>. These files include no header of
// the library or of the system, so that a snippet has only the includes that it shows.

struct Prune : tt::Callback {
  explicit Prune(double share);
};

struct Chat : tt::Tracker {
  explicit Chat(std::string room);
  void write(const tt::Record& record) override;
};

extern tt::TrainingArguments args;
extern tt::Run run;
extern tt::Config config;
extern std::vector<std::int64_t> lengths;
extern std::string path;
extern std::int64_t n;

tt::Logs evaluate();
void save(tt::Run& saved);
void post_to_chat(const std::string& text);
