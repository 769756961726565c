package dev.turnkeep.client;

/**
 * A change to a turn's text so far.
 *
 * @param text more text
 * @param discard if above 0, a reply is being begun again: remove this many {@code char}s from the
 *     end of the text. Only {@link Turn#textWithDiscards} sets it.
 */
public record TextPiece(String text, int discard) {}
