#pragma once

// Marks a definition in an .ipp file. In compiled mode the library's one source file holds it.
#ifdef TORCHTALLY_COMPILED
#define TORCHTALLY_INLINE
#else
#define TORCHTALLY_INLINE inline
#endif
