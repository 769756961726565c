import { isMessage } from "@bufbuild/protobuf";

type Fill = (text: string) => void;

/** The fields, at any depth, that show only a preview, by the id of the blob with their text. */
export function largeFields(
  value: unknown,
  found = new Map<string, Fill[]>(),
): Map<string, Fill[]> {
  if (typeof value !== "object" || value === null || value instanceof Uint8Array) return found;
  const fields = value as Record<string, unknown>;
  for (const key in fields) {
    const inner = fields[key];
    if (typeof inner !== "string") {
      largeFields(inner, found);
    } else if (inner && key.endsWith("BlobId") && isMessage(value)) {
      const name = key.slice(0, -"BlobId".length);
      const target = [name, `${name}Json`].find((each) => each in fields);
      if (!target) continue;
      const fill: Fill = (text) => Object.assign(fields, { [target]: text, [key]: "" });
      found.set(inner, [...(found.get(inner) ?? []), fill]);
    }
  }
  return found;
}
