// Every request that the page makes.

import { token } from "./address.js";
import { element } from "./dom.js";

const GONE = "The explorer doesn't answer. Is `featurestore explore` still running?";

/**
 * @param {string} path
 * @param {RequestInit} options
 */
async function request(path, options = {}) {
  const response = await fetch(`api/${path}`, { ...options, headers: { authorization: `Bearer ${token()}` } }).catch(
    (error) => Promise.reject(options.signal?.aborted ? error : new Error(GONE)),
  );
  if (response.ok) return response;
  const refusal = await response.json().catch(() => null);
  throw new Error(refusal?.error.message ?? `The explorer failed (${response.status}). Its terminal says why.`);
}

/**
 * @template {keyof Answers} Question
 * @param {Question} question
 * @param {string} query
 * @param {AbortSignal | null} signal
 * @returns {Promise<Answers[Question]>}
 */
export async function ask(question, query = "", signal = null) {
  return (await request(`${question}?${query}`, { signal })).json();
}

/**
 * @template {keyof Actions} Action
 * @param {Action} action
 * @param {unknown} body
 * @returns {Promise<Actions[Action]>}
 */
export async function send(action, body = {}) {
  return (await request(action, { method: "POST", body: JSON.stringify(body) })).json();
}

/** @param {string} name */
export async function download(name, query = "") {
  const href = URL.createObjectURL(await (await request(`download/${name}?${query}`)).blob());
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}
