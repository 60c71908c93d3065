// Keys and records, written from the protocol and sharing no code with the daemon.
import { createHash } from 'node:crypto'
import { gunzipSync } from 'node:zlib'

/** The hex digest that names a request's record and its in-flight marker. */
export function digest(request) {
  const pairs = [
    ['method', request.method ?? 'GET'],
    ...['url', 'body', 'credential', 'max_bytes'].map((name) => [name, request[name]]),
    ['public_only', request.public_only || undefined],
    ...Object.entries(request.headers ?? {}).map(([name, value]) => [`header:${name.toLowerCase()}`, value]),
    ...Object.entries(request.expect ?? {}).map(([pointer, value]) => [`expect:${pointer}`, value]),
  ]
  const text = pairs
    .filter(([, value]) => value !== undefined)
    .sort(([a], [b]) => Buffer.compare(Buffer.from(a), Buffer.from(b)))
    .flat()
    .map((part) => `${Buffer.byteLength(String(part))}:${part}`)
    .join('')
  return createHash('sha256').update(text).digest('hex')
}

/** The memcached key of a request's record. */
export const recordKey = (namespace, request) => `${namespace}:v1:response:${digest(request)}`

/** The memcached key of a request's in-flight marker. */
export const flightKey = (namespace, request) => `${namespace}:v1:flight:${digest(request)}`

const withBody = (fields, bytes) => ({ ...fields, bytes, body: bytes.toString() })

/** A stored record's fields, with its decompressed body as `bytes` and as the text `body`. */
export function decodeRecord(value) {
  const newline = value.indexOf('\n')
  const fields = JSON.parse(value.subarray(0, newline))
  const stored = value.subarray(newline + 1)
  return withBody(fields, fields.encoding === 'gzip' ? gunzipSync(stored) : stored)
}

/** An answer of POST /v1/fetch, in the shape that `decodeRecord` gives. */
export function decodeAnswer({ body = '', body_base64: base64, ...fields }) {
  return withBody(fields, base64 === undefined ? Buffer.from(body) : Buffer.from(base64, 'base64'))
}

/** The bytes to store for a record with these fields and this body. */
export function encodeRecord(fields, body = '') {
  return Buffer.concat([Buffer.from(`${JSON.stringify(fields)}\n`), Buffer.from(body)])
}
