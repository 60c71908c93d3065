import assert from 'node:assert/strict'
import fs from 'node:fs'
import { test } from 'node:test'
import { sidefetch } from '../support/binary.mjs'
import { freePort } from '../support/ports.mjs'
import { scratchDir } from '../support/processes.mjs'

const credential = '[credentials.maps]\norigins = ["https://api.example.com"]\n'

const mistakes = [
  ['an unknown key, with its line', '[hosts."api.example.com"]\nrate = "5/s"\nconcurency = 10', [/concurency/, /line 3|:3\b/]],
  ['an unknown table, with its line', '\n[host."api.example.com"]', [/host/, /line 2|:2\b/]],
  ['a rate that does not parse', '[hosts."api.example.com"]\nrate = "often"', [/rate/]],
  ['a rate of zero', '[hosts."api.example.com"]\nrate = "0/s"', [/rate/]],
  ['a concurrency of zero', '[hosts."api.example.com"]\nconcurrency = 0', [/concurrency/]],
  ['a credential with no origins', '[credentials.maps]\nquery = { key = { env = "PATH" } }', [/origins/]],
  ['a variable that is not set', `${credential}query = { key = { env = "MAPS_KEY" } }`, [/MAPS_KEY/]],
  ['text that is not TOML', 'hosts:\n  - api.example.com', [/line 1|:1\b/]],
]

for (const [name, text, patterns] of mistakes) {
  test(`the TOML file stops the start and names ${name}`, async () => {
    const file = `${scratchDir('config')}/sidefetch.toml`
    fs.writeFileSync(file, text)

    const { code, stderr } = await sidefetch(['serve'], { SIDEFETCH_CONFIG: file, SIDEFETCH_LISTEN: `127.0.0.1:${await freePort()}` })

    assert.ok(code > 0, `exited with ${code}`)
    for (const pattern of patterns) assert.match(stderr, pattern)
  })
}
