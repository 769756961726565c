package dev.turnkeep.client;

import java.util.function.Supplier;

/** A fixed token, or one from a source that is asked again once the server refuses it. */
final class Token {
  private final Supplier<String> source; // Null for a fixed one.
  private volatile String value; // Null until the source has been asked.

  Token(String fixed) {
    source = null;
    value = checked(fixed);
  }

  Token(Supplier<String> source) {
    this.source = source;
  }

  String get() {
    var known = value;
    if (known == null) {
      known = checked(source.get());
      value = known;
    }
    return known;
  }

  /** Whether the next {@link #get} will ask for another. */
  boolean forget() {
    if (source != null) {
      value = null;
    }
    return source != null;
  }

  private static String checked(String given) {
    var token = given == null ? "" : given.strip();
    if (token.chars().anyMatch(character -> character < ' ' || character > '~')) {
      throw new IllegalArgumentException("the token has characters that a header cannot carry");
    }
    return token;
  }
}
