package dev.turnkeep.client;

import java.util.Iterator;
import java.util.NoSuchElementException;
import java.util.function.Supplier;

/** Iterates over what a source returns, until that is null. */
final class PullIterator<T> implements Iterator<T> {
  private final Supplier<T> source;
  private T ahead;

  PullIterator(Supplier<T> source) {
    this.source = source;
  }

  @Override
  public boolean hasNext() {
    if (ahead == null) {
      ahead = source.get();
    }
    return ahead != null;
  }

  @Override
  public T next() {
    if (!hasNext()) {
      throw new NoSuchElementException();
    }
    T next = ahead;
    ahead = null;
    return next;
  }
}
