# frozen_string_literal: true

require_relative "sample_services"

run SampleServices.new
