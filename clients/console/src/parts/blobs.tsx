/** Attachments, and fields that were too large for their event. */

import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import type { Attachment } from "turnkeep-client/v1";
import { client } from "../server/connection.js";
import { useLoaded } from "../server/loading.js";
import { Action } from "./controls.js";
import { Problem } from "./layout.js";

export const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

export async function readText(sessionId: string, blobId: string, signal?: AbortSignal) {
  return new TextDecoder().decode(await client().readBlob(sessionId, blobId, { signal }));
}

async function readFile(sessionId: string, blobId: string, type: string, signal?: AbortSignal) {
  const bytes = await client().readBlob(sessionId, blobId, { signal });
  return new Blob([bytes as Uint8Array<ArrayBuffer>], { type });
}

/** Saves it under a type that no browser shows, since it would be shown as a page of this site. */
export async function download(sessionId: string, blobId: string, name: string): Promise<void> {
  const href = URL.createObjectURL(await readFile(sessionId, blobId, "application/octet-stream"));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

interface Source {
  sessionId: string;
  blobId: string;
}

/** A preview, with a button that fetches the rest if there is more. */
export function Whole(props: Source & { text: string; children(text: string): ComponentChildren }) {
  const [whole, setWhole] = useState<string>();
  const isPartial = props.blobId && whole === undefined;
  return (
    <>
      {(!isPartial || props.text) && props.children(whole ?? props.text)}
      {isPartial && (
        <Action
          class="more"
          run={async () => setWhole(await readText(props.sessionId, props.blobId))}
        >
          Show all of it
        </Action>
      )}
    </>
  );
}

function Picture({ sessionId, blobId, file }: Source & { file: Attachment }) {
  const loaded = useLoaded(blobId, (signal) => readFile(sessionId, blobId, file.mediaType, signal));
  const [url, setUrl] = useState<string>();
  useEffect(() => {
    if (!loaded.data) return;
    const made = URL.createObjectURL(loaded.data);
    setUrl(made);
    return () => URL.revokeObjectURL(made);
  }, [loaded.data]);
  return url ? <img src={url} alt={file.name || "Attached"} /> : <Problem loaded={loaded} />;
}

export function Files({ sessionId, files }: { sessionId: string; files: Attachment[] }) {
  if (!files.length) return null;
  return (
    <div class="row files">
      {files.map((file, index) => {
        const blobId = file.source.case === "blobId" ? file.source.value : "";
        return PICTURES.includes(file.mediaType) ? (
          <Picture key={index} sessionId={sessionId} blobId={blobId} file={file} />
        ) : (
          <Action key={index} run={() => download(sessionId, blobId, file.name || "attachment")}>
            {`Download ${file.name || file.mediaType}`}
          </Action>
        );
      })}
    </div>
  );
}
