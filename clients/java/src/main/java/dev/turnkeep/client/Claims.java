package dev.turnkeep.client;

import java.util.HashSet;
import java.util.Set;

/** The calls that a client has begun, so that a second reader of a turn runs none again. */
final class Claims {
  private static final int REMEMBERED = 16_384;

  private Set<String> recent = new HashSet<>();
  private Set<String> old = Set.of();

  synchronized boolean take(String callId) {
    if (recent.size() >= REMEMBERED) {
      old = recent;
      recent = new HashSet<>();
    }
    return !old.contains(callId) && recent.add(callId);
  }
}
