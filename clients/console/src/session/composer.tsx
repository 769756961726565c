import { create } from "@bufbuild/protobuf";
import { useRef, useState } from "preact/hooks";
import { type Attachment, AttachmentSchema, OnBusy, type Session } from "turnkeep-client/v1";
import { PICTURES } from "../parts/blobs.js";
import { Form, Submit } from "../parts/controls.js";
import { isActive } from "./actions.js";

export interface Message {
  text: string;
  attachments: Attachment[];
  onBusy: OnBusy;
  /** The same for each try of one message, so that a lost answer cannot make two turns. */
  requestId: string;
}

async function attachmentOf(file: File): Promise<Attachment> {
  const isKnown =
    PICTURES.includes(file.type) || /^(text\/|application\/(pdf|json)$)/.test(file.type);
  return create(AttachmentSchema, {
    name: file.name,
    // Browsers know few kinds of source file. The server refuses one that is not text after all.
    mediaType: isKnown ? file.type : "text/plain",
    source: { case: "data", value: new Uint8Array(await file.arrayBuffer()) },
  });
}

const newId = () => `console-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;

export function Composer(props: { session?: Session; send(message: Message): Promise<unknown> }) {
  const { session } = props;
  const [text, setText] = useState("");
  const [files, setFiles] = useState<File[]>([]);
  const [steers, setSteers] = useState(true);
  const picker = useRef<HTMLInputElement>(null);
  const tried = useRef({ content: "", requestId: "" });
  const isAsked = session?.pendingToolCalls.some((each) => each.question);
  const isBusy = session && isActive(session) && !isAsked;

  async function send() {
    if (!text.trim() && !files.length) return;
    const content = JSON.stringify([text, files.map((file) => [file.name, file.lastModified])]);
    if (tried.current.content !== content) tried.current = { content, requestId: newId() };
    const attachments = await Promise.all(files.map(attachmentOf));
    const onBusy = isBusy && steers ? OnBusy.STEER : OnBusy.QUEUE;
    await props.send({ text, attachments, onBusy, requestId: tried.current.requestId });
    tried.current.content = "";
    setText((now) => (now === text ? "" : now));
    setFiles([]);
  }

  return (
    <Form class="composer stack" action={send}>
      <textarea
        aria-label="Message"
        placeholder="Write a message. Shift+Enter starts a new line."
        rows={2}
        value={text}
        data-main-field
        onInput={(event) => setText(event.currentTarget.value)}
        onKeyDown={(event) => {
          if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
          event.preventDefault();
          event.currentTarget.form?.requestSubmit();
        }}
      />
      <div class="row">
        <input
          ref={picker}
          type="file"
          multiple
          hidden
          onChange={({ currentTarget: input }) => {
            setFiles([...files, ...(input.files ?? [])]);
            input.value = "";
          }}
        />
        <button type="button" onClick={() => picker.current?.click()}>
          Attach
        </button>
        {files.map((file, index) => (
          <button
            key={index}
            type="button"
            class="quiet"
            aria-label={`Remove ${file.name}`}
            onClick={() => setFiles(files.toSpliced(index, 1))}
          >
            {file.name} ×
          </button>
        ))}
        <span class="grow" />
        {isBusy && (
          <label class="row muted">
            <input type="checkbox" checked={steers} onChange={() => setSteers(!steers)} />
            Join the running turn
          </label>
        )}
        <Submit>{!isBusy ? "Send" : steers ? "Steer" : "Queue"}</Submit>
      </div>
    </Form>
  );
}
