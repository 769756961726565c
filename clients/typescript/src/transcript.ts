import { DraftDiscardedError, unlessFailed } from "./errors.js";
import { DeltaChannel, type Event } from "./gen/v1.js";

export interface TextOptions {
  /**
   * A reply is begun again: remove that `length` from the end of the text so far. Without it,
   * `text` throws `DraftDiscardedError` unless the new reply repeats what was yielded.
   */
  onDiscard?: (length: number) => void;
}

/** Turns a turn's events into the text to show, which never joins two drafts. */
export class Transcript {
  /** Whether the reader has text that the turn has replaced. */
  diverged = false;
  /** What the reader has of the open reply, with the blank line before it. */
  #shown = "";
  /** The length of the open draft, which is less while it repeats a discarded one. */
  #written = 0;
  #followsText = false;

  /** The text that this event adds, which may be none. */
  advance({ kind }: Event, { onDiscard }: TextOptions): string {
    let text = "";
    if (kind.case === "delta" && kind.value.channel === DeltaChannel.TEXT) {
      text = this.#write(kind.value.text);
    } else if (kind.case === "draftDiscarded") {
      this.#written = 0;
      if (onDiscard && this.#shown) {
        onDiscard(this.#shown.length);
        this.#shown = "";
      }
    } else if (kind.case === "assistantMessage" && !kind.value.partial) {
      // After a partial reply the turn ends, and a failure says more.
      this.#endReply();
    } else if (kind.case === "turnFinished") {
      if (kind.value.result) unlessFailed(kind.value.result);
      this.#endReply();
    }
    if (this.diverged) throw new DraftDiscardedError();
    return text;
  }

  #write(delta: string): string {
    const text = this.#followsText && !this.#written ? `\n\n${delta}` : delta;
    const repeated = text.slice(0, this.#shown.length - this.#written);
    if (repeated && !this.#shown.startsWith(repeated, this.#written)) this.diverged = true;
    const fresh = text.slice(repeated.length);
    this.#shown += fresh;
    this.#written += text.length;
    return fresh;
  }

  #endReply(): void {
    if (this.#written < this.#shown.length) this.diverged = true;
    if (this.#written) this.#followsText = true;
    this.#shown = "";
    this.#written = 0;
  }
}
