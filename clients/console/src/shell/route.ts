/** Each view's address is in the fragment, so the server has one page, under any proxy's path. */

import { Shared, useShared } from "../server/shared.js";

type Query = Record<string, string | undefined>;

export interface Route {
  path: string[];
  query: Query;
}

function read(): Route {
  const url = new URL(`route:/${location.hash.replace(/^#\/*/, "")}`);
  const path = url.pathname.split("/").filter(Boolean).map(decoded);
  return { path, query: Object.fromEntries(url.searchParams) };
}

function decoded(part: string): string {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

export const route = new Shared(read());

export function followAddress(): () => void {
  const note = () => route.set(read());
  addEventListener("hashchange", note);
  return () => removeEventListener("hashchange", note);
}

export function useQuery(): Query {
  return useShared(route).query;
}

export function link(path: string[], query: Query = {}): string {
  const given = Object.entries(query).filter((entry): entry is [string, string] => !!entry[1]);
  const search = given.length ? `?${new URLSearchParams(given)}` : "";
  return `#/${path.map(encodeURIComponent).join("/")}${search}`;
}

export function go(path: string[], query?: Query): void {
  location.hash = link(path, query);
}

/** Changes the address without adding to the history. */
export function replace(path: string[], query?: Query): void {
  history.replaceState(null, "", link(path, query));
  route.set(read());
}

export function setQuery(changed: Query): void {
  const { path, query } = route.get();
  replace(path, { ...query, ...changed });
}
