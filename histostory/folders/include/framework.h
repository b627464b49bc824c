// Our stand-in for the toolkit's host headers. Every file of an operator's host code starts with it.
#pragma once

#include <algorithm>
#include <array>
#include <cinttypes>
#include <climits>
#include <cmath>
#include <cstdarg>
#include <cstring>
#include <functional>
#include <iostream>
#include <limits>
#include <list>
#include <map>
#include <memory>
#include <numeric>
#include <set>
#include <sstream>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "platform.h"

namespace __hs {

template <class T> std::string text_of(const T& value) {
    std::ostringstream text;
    text.precision(17);
    text << value;
    return text.str();
}

// Sends some words to histostory. tiling.py reads them.
inline void say(const char* subject, const std::vector<std::string>& words) {
    std::string all;
    for (const std::string& each : words) all += each + '\0';
    call(subject, all.data(), all.size());
}

}  // namespace __hs

#include "graph_types.h"
#include "context.h"
#include "definition.h"
#include "logging.h"
#include "tiling_data.h"
#include "tiling_keys.h"
#include "tiling_library.h"
