/** An attempt that did not succeed, and what can be done about it. */

export class Failure {
  status: number | undefined;
  inDoubt = false;
  fromBus = false;
  index: number | undefined;
  retryAfterMs = 0;

  constructor(
    readonly message: string,
    readonly code: string,
  ) {}

  get isTransient(): boolean {
    if (this.code === "tls" || this.code === "damaged") return false;
    return this.status === undefined || [408, 429].includes(this.status) || this.status >= 500;
  }

  /** Whether a part of the same batch might be accepted. */
  get isAboutContent(): boolean {
    return this.status === 413 || (this.fromBus && (this.status === 400 || this.status === 422));
  }

  /** Whether it is futile to wait. A proxy's 403 or 404 often ends with a deploy. */
  get isLasting(): boolean {
    return !this.isTransient && (this.fromBus || this.code === "tls" || this.status === 401);
  }
}
