import js from '@eslint/js'
import globals from 'globals'
import typescript from 'typescript-eslint'

export default [
  { ignores: ['target/', 'tmp/', '**/dist/', '**/vendor/', '**/*.min.js'] },
  js.configs.recommended,
  ...typescript.configs.recommended.map((config) => ({ ...config, files: ['**/*.{ts,mts,tsx}'] })),
  { rules: { eqeqeq: ['error', 'smart'], 'no-var': 'error', 'prefer-const': 'error' } },
  { files: ['**/*.mjs'], languageOptions: { globals: globals.node } },
  // Tests that drive Chromium hold functions that run in the page.
  { files: ['**/*.js', 'tests/{browser,rails}/**', 'tests/support/browser.mjs'], languageOptions: { globals: globals.browser } },
]
