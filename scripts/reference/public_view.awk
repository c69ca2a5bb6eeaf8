# Turns a header into what Doxygen reads. Each line keeps its number, so Doxygen's messages point to the right place.

BEGIN {
  header = ARGV[1]
  sub(/.*\/include\/torchtally\//, "torchtally/", header)
  while ((getline line < ARGV[1]) > 0) lines[++count] = line
  close(ARGV[1])
}

# Every branch is read, so that no name can hide behind an #if.
/^ *# *(if|elif|else|endif)/ { $0 = "" }

# Where a public declaration names something from `detail`, the reader sees its nearest public counterpart.
{
  sub(/, public detail::HostOnly/, "")
  sub(/public detail::BatchTracker/, "public Tracker")
  sub(/public detail::PythonModule/, "public torch::nn::Module")
  sub(/public detail::TensorGroup/, "public Group")
  sub(/public detail::TrainerBase/, "public RunSetup")
  sub(/ : torchtally::detail::DisplayFormatter<[^>]*>/, "")
  sub(/<detail::(ModelLike|OptimizerLike|BatchesLike|FileName) /, "<class ")
  sub(/detail::StableIterator<Logs, Entry>/, "auto")
  sub(/detail::HookSet hooks/, "auto hooks")
  sub(/ = detail::[^;]*;/, ";")
  sub(/^ *friend .*detail::.*\(.*/, "")
  sub(/^ *requires[ (]detail::.*/, "")
}

# Doxygen shows the #include line of a class, but not that of a function, an enum or a constant.
/^\/\/\// && lines[NR - 1] !~ /^\/\/\// { is_commented = /^\/\/\/ +[^@ ]/ }
is_commented && !/^\/\/\// {
  is_commented = 0
  declaration = lines[NR] ~ /^template/ ? lines[NR + 1] : lines[NR]
  if (declaration !~ /^(class|struct|concept) /) $0 = "/** <p>`#include <" header ">`</p> */ " $0
}

{ print }
