! A Gaussian kernel density estimate, at each of its own samples.
program kernel_density
  implicit none
  real(8), allocatable :: samples(:, :), density(:)
  integer :: n, i, j

  n = size_argument(400)
  samples = random_matrix(2, n, 1)
  allocate (density(n))
  do i = 1, n
    density(i) = 0
    do j = 1, n
      density(i) = density(i) + exp(-50*sum((samples(:, i) - samples(:, j))**2))
    end do
  end do
  print *, sum(density)/n
contains
  include 'support.inc'
end program
