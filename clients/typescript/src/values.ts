/** Values as the API writes them. */

const LONGEST = 100 * 365 * 86_400_000;
/** Node fires a longer timer at once. */
export const LONGEST_TIMER = 2 ** 31 - 1;

export function checkDuration(name: string, milliseconds: number, longest = LONGEST): number {
  if (typeof milliseconds !== "number" || !(milliseconds >= 0 && milliseconds <= longest)) {
    throw new RangeError(`${name} must be from 0 to ${longest} milliseconds, not ${milliseconds}`);
  }
  return milliseconds;
}

export function durationText(name: string, milliseconds: number): string {
  return `${Math.ceil(checkDuration(name, milliseconds))}ms`;
}

/** Replaces half of a surrogate pair, which the bus cannot store as text. */
export function wellFormed(text: string): string {
  return Buffer.from(text).toString();
}

/** As `JSON.stringify`, but it throws where that would write `null` or `{}` in a value's place. */
export function toJson(what: string, value: unknown): string {
  return JSON.stringify(value, function (this: Record<string, unknown>, name, converted) {
    const isOmitted = converted === undefined && name !== "" && !Array.isArray(this);
    const problem = isOmitted ? undefined : whyNotJson(this[name], converted);
    if (problem) {
      const place = name === "" ? "" : ` at ${JSON.stringify(name)}`;
      throw new TypeError(`${what} cannot be JSON: it has ${problem}${place}`);
    }
    return converted;
  });
}

/** `converted` is the value after any `toJSON`. */
function whyNotJson(original: unknown, converted: unknown): string | undefined {
  if (ArrayBuffer.isView(original)) return "bytes";
  if (original instanceof Date && converted === null) return "an invalid Date";
  switch (typeof converted) {
    case "string":
    case "boolean":
      return undefined;
    case "number":
      return Number.isFinite(converted) ? undefined : String(converted);
    case "object": {
      if (converted === null || Array.isArray(converted)) return undefined;
      const kind = Object.prototype.toString.call(converted).slice(8, -1);
      return kind === "Object" ? undefined : `a value of type ${kind}`;
    }
    default:
      return `a value of type ${typeof converted}`;
  }
}
