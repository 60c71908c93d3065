# frozen_string_literal: true

module Sidefetch
  VERSION = "0.1.0"
end
