// What a healthy service answers. The service builds it, and the page checks it.
import { createHash } from 'node:crypto'

const noise = (length) => createHash('shake256', { outputLength: (length * 3) / 4 }).digest('base64')
const FILLING = { small: noise(200), gzip: noise(400).repeat(50), large: noise(500 * 1024) }
const MIX = ['small', 'gzip', 'small', 'large', 'small', 'small', 'gzip', 'small', 'small', 'small', 'small']

/** The path of the `number`th healthy request in a stream. */
export const healthyPath = (stream, number) => `/healthy/${MIX[number % MIX.length]}/${stream}-${number}`

/** `small`, `gzip` or `large`; undefined where the path is not a healthy one. */
export const kindOf = (path) => path.match(/^\/healthy\/(\w+)/)?.[1]

export const bodyOf = (path) => path + FILLING[kindOf(path)]
