// Following the manual's steps.
import assert from 'node:assert/strict'
import fs from 'node:fs'
import { root, run } from '../support/processes.mjs'

/** The code blocks of a page, with `service` in place of the made-up API. */
export function codeBlocks(page, service) {
  const text = fs.readFileSync(`${root}/${page}`, 'utf8').replaceAll('https://api.example.com', service.origin)
  return [...text.matchAll(/^```(\w+)\n([^]*?)^```/gm)].map(([, language, code]) => ({ language, code }))
}

/** Runs a command that must succeed, and resolves to its output. */
export async function succeed(command, options) {
  const { code, stdout, log } = await run(command, options)
  assert.equal(code, 0, log)
  return stdout
}
