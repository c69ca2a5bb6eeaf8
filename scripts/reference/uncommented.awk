# Reads Doxygen's XML, prints each public name that has no comment, and fails if there is one. Doxygen's own warnings
# would miss concepts, empty classes, friends, and constructors without parameters.

function attribute(key) {
  return match($0, " " key "=\"[^\"]*") ? substr($0, RSTART + length(key) + 3, RLENGTH - length(key) - 3) : ""
}

function text() {
  gsub(/^ +|<[^>]*>/, "")
  gsub(/&lt;/, "<")
  gsub(/&gt;/, ">")
  gsub(/&amp;/, "\\&")
  return $0
}

function report(what) {
  message = attribute("file") ":" attribute("line") ": " what " has no comment"
  if (!reported[message]++) print "include/" message
  failed = 1
}

/<compounddef / {
  owner_is_private = attribute("prot") == "private"
  owner_needs_comment = !owner_is_private && attribute("kind") !~ /^(file|dir|page)$/
}
/<compoundname>/ { owner = text() }

/<memberdef / {
  is_member = 1
  is_friend = attribute("kind") == "friend"
  needs_comment = !owner_is_private && attribute("prot") != "private"
  name = parameters = ""
}
/<type>(friend )?(class|struct)<\/type>/ && is_friend { needs_comment = 0 }
/<name>/ && is_member {
  last_name = text()
  if (name == "") name = last_name
}
/<argsstring>/ {
  parameters = text()
  if (parameters ~ /=delete$|^\(\).*=default$/) needs_comment = 0 # There is nothing to say of these.
}

/<briefdescription>/ { has_comment = 0 }
/<para>/ { has_comment = 1 }
/<\/enumvalue>/ && needs_comment && !has_comment { enumerators = enumerators " " last_name }

# The location comes last in a member, and last in its owner.
/<location / {
  if (!has_comment && (is_member ? needs_comment : owner_needs_comment)) report(is_member ? name parameters : owner)
  count = split(enumerators, each)
  for (i = 1; i <= count; ++i) report(name "::" each[i])
  enumerators = ""
  is_member = 0
}

END { exit failed }
